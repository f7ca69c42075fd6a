import type { Failure, FailureKind } from '../scope/failure.ts'
import { readVerdict, shouldRetry } from './advice.ts'
import { readQuota, spentForMs } from './quota.ts'
import { type HeaderReader, readRetryAfterMs } from './retry-after.ts'

export const OVERLOADED = 'overloaded'
export const IDEMPOTENT_REPLAYED = 'idempotent-replayed'

const KINDS: Record<number, FailureKind> = {
  408: 'timeout',
  429: 'throttled',
  502: 'error',
  503: 'error',
  504: 'timeout',
  // Cloudflare's words for 502 and 504.
  520: 'error',
  521: 'error',
  522: 'timeout',
  523: 'error',
  524: 'timeout',
  529: 'error',
}

/** A proxy that lost its upstream cannot say what the upstream did. */
const LOST_UPSTREAM = [502, 504, 520, 522, 524]

/** Any other 4xx may be worth another attempt, but says nothing against the server. */
const kindOf = (status: number): FailureKind => KINDS[status] ?? (status < 500 ? 'conflict' : 'error')

/** Reads an answer as a failure, whatever its status. */
export function statusFailure(status: number, header: HeaderReader, kind = kindOf(status)): Failure {
  return {
    kind: kind === 'error' && header(OVERLOADED) === 'true' ? 'overloaded' : kind,
    outcome: LOST_UPSTREAM.includes(status) || kind === 'running' ? 'unknown' : 'failed',
    status,
    retryAfterMs: readRetryAfterMs(header) ?? (kind === 'throttled' ? spentForMs(header) : undefined),
    verdict: readVerdict(header),
  }
}

/** The transient failure that an HTTP answer stands for, if any. `keyed`: the request had an `Idempotency-Key`. */
export function classifyStatus(status: number, header: HeaderReader, keyed = false): Failure | undefined {
  if (status === 409 && keyed) return keyConflict(header)
  // GitHub's rate limits.
  if (status === 403 && (header('retry-after') || readQuota(header)?.remaining === 0))
    return statusFailure(status, header, 'throttled')
  if (KINDS[status] || (status >= 400 && shouldRetry(header) === 'true')) return statusFailure(status, header)
}

/**
 * With `Retry-After`, the first request with this key is still running. Stripe and the IETF's draft say that with a
 * bare 409, which may also be the service's own answer. So asking again costs an attempt, and a replay settles it.
 */
function keyConflict(header: HeaderReader): Failure | undefined {
  if (header(IDEMPOTENT_REPLAYED) === 'true') return
  if (header('retry-after')) return statusFailure(409, header, 'running')
  if (shouldRetry(header) !== 'false') return { ...statusFailure(409, header), outcome: 'unknown' }
}
