import { classifyStatus } from '../core/classify-status.ts'
import type { HeaderReader } from '../core/retry-after.ts'
import type { Scope } from '../core/scope.ts'
import { RETRY_AFTER, SHOULD_RETRY } from './headers.ts'

/**
 * The headers that tell a caller not to retry a failed request. With `Retry-After` they say only "not now", so that a
 * batch job can wait out an outage. `request` is the scope that the request was handled in.
 */
export function doNotRetry(status: number, header: HeaderReader, request: Scope): Record<string, string> {
  const invitesBack = !request.isFinal && !header(RETRY_AFTER) && classifyStatus(status, header)
  return invitesBack ? { [SHOULD_RETRY]: 'false', [RETRY_AFTER]: '1' } : { [SHOULD_RETRY]: 'false' }
}
