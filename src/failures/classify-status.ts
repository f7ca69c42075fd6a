import type { Failure, FailureKind } from '../engine/failure.ts'
import { type HeaderReader, readRetryAfterMs } from './retry-after.ts'

export const SHOULD_RETRY = 'x-should-retry'
export const RETRY_LATER = 'retry-later'
export const OVERLOADED = 'overloaded'

const KINDS: Record<number, FailureKind> = {
  408: 'timeout',
  429: 'throttled',
  502: 'error',
  503: 'error',
  504: 'timeout',
  529: 'error',
}

/** Reads an answer as a failure, whatever its status. */
export function statusFailure(status: number, header: HeaderReader, kind = KINDS[status] ?? 'error'): Failure {
  const retriedBelow = header(SHOULD_RETRY) === 'false' || header('stripe-should-retry') === 'false'
  return {
    kind: kind === 'error' && header(OVERLOADED) === 'true' ? 'overloaded' : kind,
    // A proxy that lost its upstream cannot say what the upstream did.
    outcome: status === 502 || status === 504 || kind === 'running' ? 'unknown' : 'failed',
    status,
    retryAfterMs: readRetryAfterMs(header),
    retriedBelow,
    isFinal: retriedBelow && header(RETRY_LATER) !== 'true',
  }
}

/** The transient failure that an HTTP answer stands for, if any. `keyed`: the request had an `Idempotency-Key`. */
export function classifyStatus(status: number, header: HeaderReader, keyed = false): Failure | undefined {
  const kind = status === 409 && keyed && header('retry-after') ? 'running' : KINDS[status]
  return kind && statusFailure(status, header, kind)
}
