// The headers of the wire protocol, in lower case.
export { RETRY_LATER, SHOULD_RETRY } from '../failures/advice.ts'
export { IDEMPOTENT_REPLAYED, OVERLOADED } from '../failures/classify-status.ts'

export const REQUEST_TIMEOUT = 'request-timeout-ms'
export const REQUEST_ATTEMPT = 'request-attempt'
export const REQUEST_RETRY = 'request-retry'
export const REQUEST_NONCE = 'request-nonce'
export const NOT_STARTED = 'not-started'
export const IDEMPOTENCY_KEY = 'idempotency-key'
export const RETRY_AFTER = 'retry-after'
