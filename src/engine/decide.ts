import { DAY_MS } from '../base/clock.ts'
import type { Attempt } from './attempt.ts'
import type { Call } from './call.ts'
import type { Failure, Reason } from './failure.ts'

/** What follows a transient failure, if not giving up. */
export interface Retry {
  readonly delayMs: number
  /** A `failover` spends no budget, and an attempt only if the last one left. A `free` retry costs neither. */
  readonly cost: 'budget' | 'failover' | 'free'
}

/** An attempt with less time than this could do nothing. */
export const MIN_ATTEMPT_MS = 1
const MIN_THROTTLE_MS = 1000
// When every replica has the same blip, some attempts must be left to wait it out.
const MAX_FAILOVERS = 2

/** The least wait that the failure demands. */
export const floorMs = (failure: Failure) =>
  failure.retryAfterMs ?? (failure.kind === 'throttled' ? MIN_THROTTLE_MS : 0)

/** The rules of retrying, in order of rank. Only the budget, which may answer later, is left to the call. */
export function decide<T>(attempt: Attempt<T>, failure: Failure, now: number): Retry | Reason {
  const { call } = attempt
  const { settings, dependency } = call
  const { kind } = failure
  const leftMs = call.leftMs(now)
  if (leftMs < MIN_ATTEMPT_MS) return 'deadline'
  if (attempt.scope.unrepeatable > 0 || call.work.replayable === false) return 'unsafe'

  const hasAttempts = call.attemptsCharged < settings.attempts
  // A final answer to a write may mean that the server has done work which another would do again.
  const staysPut = kind === 'throttled' || kind === 'running' || (call.isFinal && call.work.safety !== 'safe')
  const mayFailOver = failure.outcome === 'not-sent' || (!staysPut && call.attemptsCharged <= MAX_FAILOVERS)
  if (hasAttempts && mayFailOver && dependency.canFailOver(call, now)) {
    return { delayMs: 0, cost: 'failover' }
  }
  // No layer below can wait for as long as a batch job, so its giving up is only the sign of an outage.
  const outwaits = settings.wait && !call.isFinal && !attempt.scope.isFinal
  const retriedBelow = failure.retriedBelow || attempt.retriedBelow || call.isFinal
  if (settings.layer !== 'every' && retriedBelow && !outwaits) return 'retried-below'
  if (settings.attempts === 1 || call.failsFast) return 'attempts'

  const floor = floorMs(failure)
  const held = dependency.queue.holds(now)
  const deadlinePauses = settings.wait && (held || kind === 'throttled')
  if (floor > DAY_MS || floor + MIN_ATTEMPT_MS > (deadlinePauses ? call.inheritedDeadline - now : leftMs))
    return 'retry-after'
  // The queue does the waiting for these two, and lets the calls out at its own pace.
  if (deadlinePauses && kind === 'throttled') return { delayMs: 0, cost: 'free' }
  if (held && (settings.wait || attempt.isProbe)) return { delayMs: floor, cost: 'free' }

  if (!hasAttempts && kind !== 'running') return 'attempts'
  if (dependency.breaker?.isOpen && !held) return 'breaker-open'
  const jitter = settings.backoff({
    attempt: call.attemptsCharged,
    remainingMs: leftMs - floor,
    random: settings.random,
  })
  if (!(jitter >= 0)) throw new TypeError(`Option \`backoff\` must return 0 or more milliseconds, not ${jitter}`)
  if (floor + jitter + MIN_ATTEMPT_MS > leftMs) return 'deadline'
  return { delayMs: floor + jitter, cost: kind === 'running' ? 'free' : 'budget' }
}

/** How a call that gives up looks to the layers above it. */
export function finalFailure<T>(call: Call<T>, reason: Reason, last: Failure | undefined, now: number): Failure {
  const { settings, dependency } = call
  // A layer that was not allowed to retry, or was given no time to, leaves that to the one above.
  const leftToCaller =
    reason === 'deadline'
      ? call.attempts <= 1 && call.inheritedDeadline < call.deadline
      : reason !== 'retried-below' && reason !== 'unsafe' && (settings.attempts === 1 || call.failsFast)
  const probeAt = reason === 'breaker-open' ? dependency.breaker?.nextProbeAt : undefined
  return {
    kind: last?.kind ?? (reason === 'deadline' ? 'timeout' : reason === 'overloaded' ? reason : 'error'),
    outcome: call.outcome,
    retryAfterMs: last?.retryAfterMs ?? (probeAt && Math.max(0, probeAt - now)),
    retriedBelow: !leftToCaller && settings.layer !== 'every',
    isFinal: call.isFinal,
  }
}
