import type { Attempt } from '../engine/work.ts'
import type { Safety } from '../scope/verdict.ts'
import { REQUEST_ATTEMPT, REQUEST_RETRY, REQUEST_TIMEOUT } from './headers.ts'

/** How safe a request is to repeat. `method` is in upper case, and one that we do not know is unsafe. */
export function requestSafety(method: string, keyed: boolean, declaredSafe = false): Safety {
  if (method === 'GET' || method === 'HEAD' || method === 'OPTIONS') return 'safe'
  if (keyed) return 'keyed'
  if (declaredSafe) return 'safe'
  return method === 'PUT' || method === 'DELETE' ? 'idempotent' : 'unsafe'
}

/** Tells the next hop about this attempt, which will be waited for for `timeMs`. */
export function writeAttemptHeaders<T>(
  attempt: Attempt<T>,
  set: (name: string, value: string) => void,
  timeMs = attempt.allowedMs,
): void {
  if (timeMs < Infinity) set(REQUEST_TIMEOUT, String(wholeMs(timeMs)))
  if (attempt.number > 1) set(REQUEST_ATTEMPT, String(attempt.number))
  if (attempt.retriedAbove) set(REQUEST_RETRY, 'none')
}

// Rounds down, but forgives the error of adding and subtracting the same instant.
const wholeMs = (ms: number) => Math.max(1, Math.floor(ms + 0.001))
