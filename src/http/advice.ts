import type { Scope } from '../core/scope.ts'
import { RETRY_LATER, SHOULD_RETRY } from './headers.ts'

/** Tells a caller not to retry the request that failed in this scope, and whether a batch job may bring it again. */
export const doNotRetry = (request: Scope): Record<string, string> => ({
  [SHOULD_RETRY]: 'false',
  ...(!request.isFinal && { [RETRY_LATER]: 'true' }),
})
