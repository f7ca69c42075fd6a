// What the status and trailers that end a gRPC call mean. Each is read as the HTTP answer that says the same.
import type { Ruling } from '../engine/options.ts'
import type { Meaning } from '../engine/work.ts'
import { asHttpHeaders } from './advice.ts'
import { meaningOfStatus } from './judge.ts'
import type { HeaderReader } from './retry-after.ts'

export const GRPC_STATUS = 'grpc-status'
export const GRPC_MESSAGE = 'grpc-message'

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

/** Its `status` is the HTTP one that stands for the code. */
export function meaningOfGrpc(code: number, trailer: HeaderReader, ruling?: Ruling): Meaning {
  const header = asHttpHeaders(trailer)
  // The code is also that of a message which is too large, so it is a rate limit only if it names a wait.
  const isLasting = code === GRPC_CODE.RESOURCE_EXHAUSTED && !header('retry-after-ms') && !header('retry-after')
  const meaning = meaningOfStatus(httpStatusOf(code), header, false, ruling ?? (isLasting ? false : undefined))
  const { failure } = meaning
  // gRPC has one code for a server that refuses a call and for a proxy that lost the server halfway.
  if (failure?.kind === 'error' && ruling !== 'refused')
    return { ...meaning, failure: { ...failure, outcome: 'unknown' } }
  // Either side's library gives this code at the deadline, so it is no answer: the handler may still be at work.
  return failure?.kind === 'timeout' ? { ...meaning, failure: { ...failure, status: undefined } } : meaning
}
