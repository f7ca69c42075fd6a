// What the status and trailers that end a gRPC call mean. Each is read as the HTTP answer that says the same.
import type { Meaning } from '../engine/work.ts'
import { SHOULD_RETRY } from './advice.ts'
import { meaningOfStatus } from './judge.ts'
import type { HeaderReader } from './retry-after.ts'

export const GRPC_STATUS = 'grpc-status'
export const GRPC_MESSAGE = 'grpc-message'
/** How long to wait before a retry. Anything but a whole number, such as -1, forbids one (gRFC A6). */
export const GRPC_PUSHBACK = 'grpc-retry-pushback-ms'

export const GRPC_CODE = {
  OK: 0,
  CANCELLED: 1,
  UNKNOWN: 2,
  DEADLINE_EXCEEDED: 4,
  PERMISSION_DENIED: 7,
  RESOURCE_EXHAUSTED: 8,
  UNIMPLEMENTED: 12,
  INTERNAL: 13,
  UNAVAILABLE: 14,
  UNAUTHENTICATED: 16,
} as const

/** By code, as google/rpc/code.proto pairs them. */
const HTTP_STATUSES = [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401]

export const httpStatusOf = (code: number): number => HTTP_STATUSES[code] ?? 500

/** Reads trailers as if their pushback had been said in HTTP's headers. */
export function asHttpHeaders(trailer: HeaderReader): HeaderReader {
  const pushback = trailer(GRPC_PUSHBACK)
  if (pushback == null) return trailer
  const [said, value] = /^\d+$/.test(pushback) ? ['retry-after-ms', pushback] : [SHOULD_RETRY, 'false']
  return (name) => (name === said ? value : trailer(name))
}

/** Its `status` is the HTTP one that stands for the code. `transient` is the user's word on it. */
export function meaningOfGrpc(code: number, trailer: HeaderReader, transient?: boolean): Meaning {
  const header = asHttpHeaders(trailer)
  // The code is also that of a message which is too large, so it is a rate limit only if it names a wait.
  const isLasting = code === GRPC_CODE.RESOURCE_EXHAUSTED && !header('retry-after-ms') && !header('retry-after')
  const meaning = meaningOfStatus(httpStatusOf(code), header, false, transient ?? (isLasting ? false : undefined))
  // gRPC has one code for a server that refuses a call and for a proxy that lost the server halfway.
  if (meaning.failure?.kind !== 'error') return meaning
  return { ...meaning, failure: { ...meaning.failure, outcome: 'unknown' } }
}
