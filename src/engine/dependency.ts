import { DAY_MS } from '../base/clock.ts'
import { Breaker, type Health } from '../limits/breaker.ts'
import { TokenBucket } from '../limits/budget.ts'
import { Queue } from '../limits/queue.ts'
import type { Attempt } from './attempt.ts'
import type { Balancer } from './balancer.ts'
import { BareDependency } from './bare-dependency.ts'
import type { Call } from './call.ts'
import { floorMs } from './decide.ts'
import { emit } from './events.ts'
import type { Failure } from './failure.ts'
import type { Settings } from './options.ts'

export interface Snapshot {
  readonly name: string
  readonly breaker: 'open' | 'closed' | 'off'
  /** Retries that could be paid for now. Absent when the budget is off or lives elsewhere. */
  readonly budget?: number
  /** Attempts in flight. */
  readonly active: number
  /** Calls in the queue. */
  readonly waiting: number
}

const SLOW_DECAY = 0.98

/** What all calls to one dependency share: its budget, breaker and queue, and what is known of its health. */
export class Dependency extends BareDependency {
  override readonly breaker: Breaker | undefined
  override readonly queue: Queue
  readonly replicas: Balancer | undefined
  /** The duration of its slower recent successes: a peak that fades. */
  #slowMs = -Infinity

  constructor(settings: Settings, replicas?: Balancer, QueueKind = Queue) {
    super(settings)
    const { breaker } = settings
    this.breaker = breaker ? new Breaker(breaker, settings.random) : undefined
    this.queue = new QueueKind(settings.clock, settings.concurrency, this.breaker, settings.wait)
    this.replicas = replicas
  }

  /** Silence for longer than this says something about the dependency, rather than about an impatient caller. */
  get patienceMs(): number {
    return this.#slowMs < 0 ? 1000 : Math.max(100, 2 * this.#slowMs)
  }

  override begin<T>(attempt: Attempt<T>, now: number): void {
    attempt.isProbe = !!this.breaker?.isOpen
    attempt.ticket = this.breaker?.send() ?? 0
    this.replicas?.begin(this, attempt, now)
  }

  override end<T>(attempt: Attempt<T>, failure: Failure | undefined, now: number): void {
    const verdict = this.#judge(attempt, failure)
    this.replicas?.end(this, attempt, verdict, failure, now)
    this.learn(attempt.ticket, verdict, attempt.startedAt, now)
    // A batch's calls share their rate limit, so one 429 pauses them all.
    const pauseMs = this.settings.wait && failure?.kind === 'throttled' ? floorMs(failure) : Infinity
    if (pauseMs <= DAY_MS) this.queue.resumeGently(now + pauseMs, pauseMs)
  }

  override learn(ticket: number, verdict: Health, startedAt: number, now: number): void {
    if (verdict === 'success') this.#slowMs = Math.max(now - startedAt, this.#slowMs * SLOW_DECAY)
    if (this.breaker?.record(ticket, verdict, now)) this.#onToggle(this.breaker, now)
  }

  override canFailOver<T>(call: Call<T>, now: number): boolean {
    return !!this.replicas?.canFailOver(this, call, now)
  }

  announce({ isOpen }: Breaker, replica?: string): void {
    const { name, onEvent } = this.settings
    emit(onEvent, { type: 'breaker', name, replica, state: isOpen ? 'open' : 'closed' })
  }

  snapshot(): Snapshot {
    const { settings, breaker, budget, queue } = this
    return {
      name: settings.name,
      breaker: breaker ? (breaker.isOpen ? 'open' : 'closed') : 'off',
      budget: budget instanceof TokenBucket ? budget.tokens(settings.clock.now()) : undefined,
      active: queue.active,
      waiting: queue.waiting,
    }
  }

  #onToggle(breaker: Breaker, now: number): void {
    if (!breaker.isOpen) this.queue.resumeGently(now, now - breaker.openedAt)
    this.announce(breaker)
  }

  #judge<T>(attempt: Attempt<T>, failure: Failure | undefined): Health {
    if (!failure) return attempt.abandoned || attempt.retriedBelow ? 'neutral' : 'success'
    if (failure.kind !== 'timeout') return failure.kind === 'error' ? 'failure' : 'neutral'
    // Otherwise one caller with a tiny deadline could open the breaker for everyone.
    const { deadlineMs, attemptTimeoutMs } = attempt.call.settings
    return attempt.allowedMs >= Math.min(this.patienceMs, deadlineMs / 2, attemptTimeoutMs / 2) ? 'failure' : 'neutral'
  }
}
