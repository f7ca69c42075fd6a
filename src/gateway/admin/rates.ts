import type { Reason } from '../../scope/failure.ts'
import { DURATION_BOUNDS_MS, withoutZeros } from '../../telemetry/counts.ts'
import type { UpstreamCounts } from './tally.ts'

/** An upstream's traffic over some seconds. What has no meaning without calls is `null` then. */
export interface Rates {
  /** Calls are counted as they start, and attempts as they are sent. */
  readonly callsPerSecond: number
  readonly attemptsPerSecond: number
  readonly succeededPerSecond: number
  /** Attempts for each call. */
  readonly amplification: number | null
  /** The share that succeeded, of the calls that their clients waited for. */
  readonly success: number | null
  /** The share of calls whose client left first. */
  readonly cancelled: number | null
  readonly p50Ms: number | null
  readonly p99Ms: number | null
  /** Calls that gave up, by reason. */
  readonly gaveUp: Partial<Record<Reason, number>>
  /** Calls that got a 5xx which is not retried. */
  readonly errors: number
  /** Calls whose response the upstream broke off. */
  readonly cut: number
  /** Failed attempts, by status or error code. */
  readonly causes: Record<string, number>
  readonly unknownWrites: number
}

export const ratio = (part: number, whole: number) => (whole > 0 ? Number((part / whole).toPrecision(5)) : null)

export function ratesOf(counts: UpstreamCounts, seconds: number): Rates {
  const { started, calls, attempts, results, cut } = counts
  // A response may be cut long after its call was counted.
  const succeeded = Math.max(0, results.success - cut)
  return {
    callsPerSecond: ratio(started, seconds) ?? 0,
    attemptsPerSecond: ratio(attempts, seconds) ?? 0,
    succeededPerSecond: ratio(succeeded, seconds) ?? 0,
    amplification: ratio(attempts, started),
    success: ratio(succeeded, Math.max(cut, calls - results.cancelled)),
    cancelled: ratio(results.cancelled, calls),
    p50Ms: quantileMs(counts, 0.5),
    p99Ms: quantileMs(counts, 0.99),
    gaveUp: withoutZeros(counts.reasons),
    errors: results.error,
    cut,
    causes: Object.fromEntries(counts.causes),
    unknownWrites: counts.unknownWrites,
  }
}

/**
 * Takes a bucket's calls to be spread evenly around their mean, as far as its nearer edge. Spread over the whole bucket,
 * calls that ended at a deadline of 2 s would seem to have taken up to 3.
 */
function quantileMs({ durations, durationSumsMs, calls }: UpstreamCounts, quantile: number): number | null {
  let rank = quantile * calls
  for (const [bucket, count] of durations.entries()) {
    if (count > 0 && rank <= count) {
      const mean = (durationSumsMs[bucket] as number) / count
      const upper = DURATION_BOUNDS_MS[bucket] ?? mean
      const reach = Math.min(mean - (DURATION_BOUNDS_MS[bucket - 1] ?? 0), upper - mean)
      return Number((mean + reach * ((2 * rank) / count - 1)).toPrecision(3))
    }
    rank -= count
  }
  return null
}
