import { constants } from 'node:http2'
import { CONNECTION_HEADERS } from '../config/route-schema.ts'

/** Names and values in turn, which keeps their order, case and repeats. */
export type HeaderList = string[]

const MAX_REMEMBERED = 1000
const lowered = new Map<string, string>()

/** The same few names come again and again, and the remembered string is quicker to look up in turn. */
export function lowerName(name: string): string {
  let lower = lowered.get(name)
  if (lower === undefined) {
    if (lowered.size >= MAX_REMEMBERED) lowered.clear()
    lower = name.toLowerCase()
    lowered.set(name, lower)
  }
  return lower
}

/** The first value of a header, by its lower-case name. */
export function findHeader(list: readonly string[], name: string): string | undefined {
  for (let index = 0; index < list.length; index += 2) {
    const candidate = list[index] as string
    if (candidate.length === name.length && lowerName(candidate) === name) return list[index + 1]
  }
  return undefined
}

/** Every value of a header, by its lower-case name. */
export const findHeaders = (list: readonly string[], name: string): string[] =>
  list.filter((_, index) => index % 2 === 1 && lowerName(list[index - 1] as string) === name)

export function withoutHeaders(list: readonly string[], drops: (name: string) => boolean): HeaderList {
  return list.filter((_, index) => !drops(lowerName(list[index - (index % 2)] as string)))
}

/** Clients read only the first value of these if they are joined. */
const NEVER_JOINED = new Set(['cookie', 'set-cookie', 'www-authenticate'])

/** Every header that Node's HTTP/2 allows only once is among those that it has a name for. */
const STANDARD = new Set(
  Object.entries(constants).flatMap(([key, name]) => (key.startsWith('HTTP2_HEADER_') ? name : [])),
)

/**
 * One field for each name, since Node's HTTP/2 throws on many a header that is repeated. With `onlyStandard` others stay
 * apart, as the values of gRPC's metadata must.
 */
export function joinRepeats(list: readonly string[], onlyStandard = false): Record<string, string | string[]> {
  const fields: Record<string, string | string[]> = Object.create(null)
  for (let index = 0; index < list.length; index += 2) {
    const name = lowerName(list[index] as string)
    const value = list[index + 1] as string
    const earlier = fields[name]
    if (earlier === undefined) fields[name] = value
    else if (!NEVER_JOINED.has(name) && (!onlyStandard || STANDARD.has(name))) {
      if (earlier !== value) fields[name] = `${earlier}, ${value}`
    } else if (Array.isArray(earlier)) earlier.push(value)
    else fields[name] = [earlier, value]
  }
  return fields
}

/** The further headers that a `Connection` header claims for its own hop. */
export function namedInConnection(value: string | undefined): string[] | undefined {
  if (!value || value === 'keep-alive' || value === 'close') return undefined
  return value.split(',').map((name) => name.trim().toLowerCase())
}

/** What belongs to one connection and is never passed on, in either direction. */
export const HOP_HEADERS: ReadonlySet<string> = new Set([
  ...CONNECTION_HEADERS,
  'http2-settings',
  'proxy-authenticate',
  'proxy-authorization',
])
