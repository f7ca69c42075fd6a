// The verdict on the wire.
import { type Verdict, worstVerdict } from '../scope/verdict.ts'
import type { HeaderReader } from './retry-after.ts'

export const SHOULD_RETRY = 'x-should-retry'
export const RETRY_LATER = 'retry-later'
/** gRPC's trailer for the wait before a retry. Anything but a whole number, such as -1, forbids one (gRFC A6). */
export const GRPC_PUSHBACK = 'grpc-retry-pushback-ms'

export const NO_HEADERS: HeaderReader = () => undefined

/** Whether some caller might answer this status with a retry. */
export const invitesRetry = (status: number): boolean => status >= 500 || status === 429 || status === 408

export const shouldRetry = (header: HeaderReader) => header(SHOULD_RETRY) ?? header('stripe-should-retry')

export function readVerdict(header: HeaderReader): Verdict {
  if (shouldRetry(header) !== 'false') return 'now'
  return header(RETRY_LATER) === 'true' ? 'later' : 'never'
}

/** The headers to set on a failed answer so that it says `verdict`, or whatever worse it says already. */
export function writeVerdict(verdict: Verdict, header = NO_HEADERS): Record<string, string> {
  const worst = worstVerdict(verdict, readVerdict(header))
  if (worst === 'now') return {}
  // An answer may carry an invitation that was copied from a service below, which knew nothing of the work done here.
  const mentionsLater = worst === 'later' || header(RETRY_LATER)
  return { [SHOULD_RETRY]: 'false', ...(mentionsLater && { [RETRY_LATER]: `${worst === 'later'}` }) }
}

/** Reads gRPC's trailers as if their pushback had been said in HTTP's headers. */
export function asHttpHeaders(trailer: HeaderReader): HeaderReader {
  const pushback = trailer(GRPC_PUSHBACK)
  if (pushback == null) return trailer
  const [said, value] = /^\d+$/.test(pushback) ? ['retry-after-ms', pushback] : [SHOULD_RETRY, 'false']
  return (name) => (name === said ? value : trailer(name))
}
