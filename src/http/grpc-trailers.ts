// Our refusals and the verdict, as the end of a gRPC call.
import { asHttpHeaders, GRPC_PUSHBACK, NO_HEADERS, readVerdict, writeVerdict } from '../failures/advice.ts'
import { GRPC_CODE, GRPC_MESSAGE, GRPC_STATUS } from '../failures/grpc-status.ts'
import { readRetryAfterMs } from '../failures/retry-after.ts'
import type { Verdict } from '../scope/verdict.ts'

type Trailers = Record<string, string>

const CODES: Record<number, number> = {
  401: GRPC_CODE.UNAUTHENTICATED,
  403: GRPC_CODE.PERMISSION_DENIED,
  404: GRPC_CODE.UNIMPLEMENTED,
  408: GRPC_CODE.DEADLINE_EXCEEDED,
  413: GRPC_CODE.RESOURCE_EXHAUSTED,
  429: GRPC_CODE.RESOURCE_EXHAUSTED,
  431: GRPC_CODE.RESOURCE_EXHAUSTED,
  502: GRPC_CODE.UNAVAILABLE,
  503: GRPC_CODE.UNAVAILABLE,
  504: GRPC_CODE.DEADLINE_EXCEEDED,
}

/** The code for a failure that we would answer with this HTTP status. */
export const grpcCodeOf = (status: number): number => CODES[status] ?? GRPC_CODE.INTERNAL

/** Adds to a failure's headers the pushback that tells a stock client the same. `trailer` reads what it has already. */
export function withPushback(headers: Readonly<Trailers>, trailer = NO_HEADERS): Trailers {
  const own = asHttpHeaders(trailer)
  const header = (name: string) => headers[name] ?? own(name)
  const waitMs = readVerdict(header) === 'now' ? readRetryAfterMs(header) : -1
  // C's gRPC and Java's read it as a 32-bit number.
  return waitMs ? { ...headers, [GRPC_PUSHBACK]: `${Math.min(Math.ceil(waitMs), 2 ** 31 - 1)}` } : { ...headers }
}

/** The trailers to set on a failed call so that it says `verdict`, or whatever worse it says already. */
export const writeGrpcVerdict = (verdict: Verdict, trailer = NO_HEADERS): Trailers =>
  withPushback(writeVerdict(verdict, asHttpHeaders(trailer)), trailer)

/** All the trailers of a refusal that over HTTP has this status and these headers, which are in lower case. */
export function grpcRefusal(status: number, detail: string, headers: Readonly<Trailers> = {}): Trailers {
  const { 'content-type': _, ...advice } = headers
  return { [GRPC_STATUS]: `${grpcCodeOf(status)}`, [GRPC_MESSAGE]: encodeURI(detail), ...withPushback(advice) }
}
