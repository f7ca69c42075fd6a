import type { Scope } from '../scope/scope.ts'
import { RETRY_LATER, SHOULD_RETRY } from './headers.ts'

/** Tells a caller not to retry the request that failed in this scope, and whether a batch job may bring it again. */
export const doNotRetry = (request: Scope): Record<string, string> => ({
  [SHOULD_RETRY]: 'false',
  ...(!request.isFinal && { [RETRY_LATER]: 'true' }),
})

/** An answer may carry an invitation that was copied from a service below, which knew nothing of the work done here. */
export const withdrawInvitation = (header: (name: string) => unknown): Record<string, string> =>
  header(RETRY_LATER) ? { [RETRY_LATER]: 'false' } : {}
