// Text that is safe in a log line or a label: few distinct values, and nothing that a request carried.
import { isObject } from '../base/check.ts'
import type { AttemptRecord } from '../engine/events.ts'
import { causesOf } from '../failures/error-like.ts'

/** OpenTelemetry's word for a value that is not told apart. */
export const OTHER = '_OTHER'

const CODE = /^[A-Z\d][\w.-]{0,47}$/i

/** Why an attempt failed: a status, an error's code or class, or the kind of failure. Never an error's message. */
export function causeOf({ status, error, failure }: AttemptRecord): string | undefined {
  if (status !== undefined && (status >= 400 || failure)) return String(status)
  for (const { code } of causesOf(error)) if (isCode(code)) return code
  if (isObject(error) && isCode(error.name)) return error.name
  return failure ?? (error === undefined ? undefined : OTHER)
}

const isCode = (value: unknown): value is string => typeof value === 'string' && CODE.test(value)

/** Lets the first `limit` distinct values through, and turns any further one into `_OTHER`. */
function firstFew(limit: number): (value: string) => string {
  const seen = new Set<string>()
  return (value) => {
    if (seen.size < limit) seen.add(value)
    return seen.has(value) ? value : OTHER
  }
}

/** Origins may come from users. They are counted apart, so that they cannot crowd out the names given in code. */
export function firstFewNames(limit: number): (name: string) => string {
  const [origins, given] = [firstFew(limit), firstFew(limit)]
  return (name) => (name.includes('://') ? origins(name) : given(name))
}
