// The headers of the wire protocol, in lower case.
export { OVERLOADED, RETRY_LATER, SHOULD_RETRY } from '../failures/classify-status.ts'

export const REQUEST_TIMEOUT = 'request-timeout-ms'
export const REQUEST_ATTEMPT = 'request-attempt'
export const REQUEST_RETRY = 'request-retry'
export const IDEMPOTENCY_KEY = 'idempotency-key'
export const IDEMPOTENT_REPLAYED = 'idempotent-replayed'
export const RETRY_AFTER = 'retry-after'
