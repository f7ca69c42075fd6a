import type { Failure, FailureKind } from '../scope/failure.ts'
import { readVerdict, shouldRetry } from './advice.ts'
import { readQuota, spentForMs } from './quota.ts'
import { type HeaderReader, readRetryAfterMs } from './retry-after.ts'

export const OVERLOADED = 'overloaded'
export const IDEMPOTENT_REPLAYED = 'idempotent-replayed'
/**
 * Notes on a response that an attempt may have taken effect, where its status would say otherwise.
 * It is a header because that is all that axios and the SDKs copy to their errors.
 */
export const OUTCOME = 'stormless-outcome'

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

/** With the 4xx statuses, these say that the request was turned away. */
const REFUSALS = [501, 521, 523, 529]

/** Envoy also answers 503 when its connection to a service breaks, so a 503 must say more to be a refusal. */
function isRefusal(status: number, header: HeaderReader, kind: FailureKind): boolean {
  if (status < 500 || kind === 'throttled' || REFUSALS.includes(status)) return true
  const saysMore = header(OVERLOADED) === 'true' || readRetryAfterMs(header) !== undefined
  // A service that failed after a write of its own may pass on the wait that it was given.
  return status === 503 && saysMore && readVerdict(header) !== 'never'
}

/** Any other 4xx may be worth another attempt, but says nothing against the server. */
const kindOf = (status: number): FailureKind => KINDS[status] ?? (status < 500 ? 'conflict' : 'error')

/** Reads an answer as a failure, whatever its status. */
export function statusFailure(status: number, header: HeaderReader, kind = kindOf(status)): Failure {
  return {
    kind: kind === 'error' && header(OVERLOADED) === 'true' ? 'overloaded' : kind,
    outcome: LOST_UPSTREAM.includes(status) || kind === 'running' ? 'unknown' : 'failed',
    isUnproven: !isRefusal(status, header, kind) || header(OUTCOME) === 'unknown' || undefined,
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
