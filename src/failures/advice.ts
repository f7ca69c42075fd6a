// The verdict on the wire.
import { type Verdict, worstVerdict } from '../scope/verdict.ts'
import type { HeaderReader } from './retry-after.ts'

export const SHOULD_RETRY = 'x-should-retry'
export const RETRY_LATER = 'retry-later'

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
