import { DAY_MS } from '../base/clock.ts'
import { type Failure, floorMs, type Reason } from '../scope/failure.ts'
import { type Verdict, worstVerdict } from '../scope/verdict.ts'
import type { Need } from './balancer.ts'
import { type Deadline, MIN_ATTEMPT_MS } from './deadline.ts'
import type { Dependency } from './dependency.ts'
import type { Settings } from './options.ts'

/** A call, as far as decisions about it depend on it. */
export interface Standing extends Need {
  readonly dependency: Dependency
  readonly settings: Settings
  readonly deadline: Deadline
  readonly failsFast: boolean
  readonly attempts: number
  /** Those that count against the `attempts` option. */
  readonly attemptsCharged: number
}

/** An attempt that has failed transiently. */
export interface FailedAttempt {
  /** With the worst verdict of its answer and of its inside. */
  readonly failure: Failure
  /** Why it cannot be sent again, whatever the policy says. */
  readonly obstacle: Reason | undefined
  readonly isProbe: boolean
  /** It is a batch job's, and nothing else succeeds either. */
  readonly waitsOutOutage: boolean
}

/** What follows a transient failure, if not giving up. */
export interface Retry {
  readonly delayMs: number
  /** A `failover` spends no budget, and an attempt only if the last one left. A `free` retry costs neither. */
  readonly cost: 'budget' | 'failover' | 'free'
  readonly pausesDeadline?: boolean
}

// When every replica has the same blip, some attempts must be left to wait it out.
const MAX_FAILOVERS = 2

/** The rules of retrying, in order of rank. Only the budget, which may answer later, is left to the call. */
export function decide(call: Standing, attempt: FailedAttempt, now: number): Retry | Reason {
  const { failure, obstacle, isProbe, waitsOutOutage } = attempt
  const { settings, dependency, deadline } = call
  const { kind, verdict } = failure
  const leftMs = deadline.leftMs(now)
  if (leftMs < MIN_ATTEMPT_MS) return 'deadline'
  if (obstacle) return obstacle
  if (verdict === 'never') return 'retried-below'

  const hasAttempts = call.attemptsCharged < settings.attempts
  const staysPut = kind === 'throttled' || kind === 'running'
  const mayFailOver = failure.outcome === 'not-sent' || (!staysPut && call.attemptsCharged <= MAX_FAILOVERS)
  if (hasAttempts && mayFailOver && dependency.canFailOver(call, now)) return { delayMs: 0, cost: 'failover' }
  // No layer below can wait for as long as a batch job, so its giving up is only the sign of an outage.
  if (verdict === 'later' && settings.layer !== 'every' && !settings.wait) return 'retried-below'
  // Presenting a new token is nothing that the layer above could do for us.
  const isMended = failure.isRoutine && failure.outcome === 'not-sent'
  if (settings.attempts === 1 || (call.failsFast && !isMended)) return 'attempts'
  if ((waitsOutOutage || dependency.isDown) && dependency.isHopeless(now)) return 'breaker-open'

  const floor = floorMs(failure)
  const held = dependency.queue.holds(now)
  const waitsOutLimit = settings.wait && kind === 'throttled'
  const pausesDeadline = waitsOutOutage || waitsOutLimit || (settings.wait && held)
  const roomMs = pausesDeadline ? deadline.inherited - now : leftMs
  if (floor > (waitsOutOutage ? settings.maxWaitMs : DAY_MS) || floor + MIN_ATTEMPT_MS > roomMs) return 'retry-after'
  const isShutOut = call.attempts >= settings.attempts && now - dependency.outage.throttledSince >= settings.maxWaitMs
  // The queue does the waiting for these two, and lets the calls out at its own pace.
  if (waitsOutLimit) return isShutOut ? 'attempts' : { delayMs: 0, cost: 'free', pausesDeadline }
  if (held && (settings.wait || isProbe)) return { delayMs: floor, cost: 'free', pausesDeadline }

  const isFree = kind === 'running' || failure.isRoutine || (waitsOutOutage && !hasAttempts)
  if (!hasAttempts && !isFree) return 'attempts'
  if (dependency.isDown && !held) return 'breaker-open'
  const remainingMs = Math.min(leftMs, roomMs - floor)
  const jitter = settings.backoff({ attempt: call.attemptsCharged, remainingMs, random: settings.random })
  if (!(jitter >= 0)) throw new TypeError(`Option \`backoff\` must return 0 or more milliseconds, not ${jitter}`)
  if (floor + jitter + MIN_ATTEMPT_MS > roomMs) return 'deadline'
  return { delayMs: floor + jitter, cost: isFree ? 'free' : 'budget', pausesDeadline }
}

/** The verdict of a call that gives up, apart from its own write, which each scope around it judges for itself. */
export function verdictOfGivingUp(call: Standing, reason: Reason, last: Failure | undefined): Verdict {
  const verdict = worstVerdict(leavesRetryToCaller(call, reason) ? 'now' : 'later', last?.verdict)
  return verdict === 'later' && call.settings.layer === 'every' ? 'now' : verdict
}

/** A layer that was not allowed to retry, or was given no time to, leaves that to the one above. */
function leavesRetryToCaller({ attempts, deadline, settings, failsFast }: Standing, reason: Reason): boolean {
  if (reason === 'deadline') return attempts <= 1 && deadline.inherited < deadline.own
  if (reason === 'unsafe' || reason === 'excluded') return attempts <= 1
  return settings.attempts === 1 || failsFast
}
