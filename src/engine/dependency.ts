import { DAY_MS } from '../base/clock.ts'
import { Breaker, type Health } from '../limits/breaker.ts'
import { type Budget, TokenBucket } from '../limits/budget.ts'
import type { Limit } from '../limits/limit.ts'
import { Queue } from '../limits/queue.ts'
import { Rate } from '../limits/rate.ts'
import { type Failure, floorMs } from '../scope/failure.ts'
import type { Balancer, Need } from './balancer.ts'
import { emit } from './events.ts'
import { isBudget, type Settings } from './options.ts'
import { Outage } from './outage.ts'
import type { Replica } from './replica.ts'
import type { Meaning } from './work.ts'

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

/** Where an attempt goes, and its place in the order sent, which the breakers count by. */
export interface Assignment {
  readonly ticket: number
  /** It was sent past an open breaker. */
  readonly isProbe: boolean
  readonly replica: Replica | undefined
  readonly replicaTicket: number
}

const SLOW_DECAY = 0.98
// A budget under pressure flips with every call, so it is reported available only after this long with no refusal.
const BUDGET_CALM_MS = 5000
/** With no call under way, a failure older than this says nothing of the present. */
const RECENT_MS = 60_000

/** What all calls to one dependency share: its budget, breaker and queue, and what is known of its health. */
export class Dependency {
  readonly settings: Settings
  readonly breaker: Breaker | undefined
  readonly queue: Queue
  /** Followed only with a breaker, whose absence says that the calls may have nothing in common. */
  readonly outage = new Outage()
  /** Calls that have begun and not settled. */
  calls = 0
  readonly #rate: Rate | undefined
  readonly #budget: Budget | undefined
  readonly #balancer: Balancer | undefined
  /** The duration of its slower recent successes: a peak that fades. */
  #slowMs = -Infinity
  #budgetRefusedAt = Infinity
  #failedAt = -Infinity
  /** The end of the last long wait for a rate limit, after which a batch job's patience starts afresh. */
  #limitedUntil = -Infinity

  constructor(settings: Settings, balancer?: Balancer, limit: number | Limit = settings.concurrency) {
    const { breaker, budget, rate, wait } = settings
    this.settings = settings
    this.breaker = breaker ? new Breaker(breaker, settings.random) : undefined
    this.#rate = rate || wait ? new Rate(rate?.perSecond) : undefined
    this.queue = new Queue(settings.clock, limit, this.breaker, wait, this.#rate)
    this.#budget = isBudget(budget) ? budget : budget ? new TokenBucket(budget) : undefined
    this.#balancer = balancer
  }

  get isDown(): boolean {
    return !!this.breaker?.isOpen
  }

  /** Silence for longer than this says something about the dependency, rather than about an impatient caller. */
  get patienceMs(): number {
    return this.#slowMs < 0 ? 1000 : Math.max(100, 2 * this.#slowMs)
  }

  /** Whether forgetting it would let through calls that it holds back. */
  get isInUse(): boolean {
    const now = this.settings.clock.now()
    return this.calls > 0 || now - this.#failedAt < RECENT_MS || now < (this.#rate?.nextAt(0) ?? now)
  }

  /** Whether nothing has succeeded since then, or the breaker has opened. */
  hasBeenDownSince(time: number): boolean {
    return this.outage.since <= time || (this.breaker?.openedAt ?? -Infinity) >= time
  }

  /** Whether this is a batch job's failure, in an outage. */
  isWaitedOut({ kind }: Failure, now: number): boolean {
    return this.settings.wait && this.outage.since <= now && ['error', 'timeout', 'overloaded'].includes(kind)
  }

  /** Whether a batch job has waited for as long as it may. */
  isHopeless(now: number): boolean {
    return this.settings.wait && now - Math.max(this.outage.since, this.#limitedUntil) >= this.settings.maxWaitMs
  }

  countCall(now: number): void {
    if (this.calls === 1 && now - this.#failedAt >= RECENT_MS) this.outage.end()
    this.#budget?.deposit(now)
    if (now - this.#budgetRefusedAt >= BUDGET_CALM_MS) this.#noteBudget(Infinity)
  }

  payForRetry(now: number): boolean | Promise<boolean> {
    return this.#budget?.withdraw(now) ?? true
  }

  countRefusedRetry(now: number): void {
    if (this.#budgetRefusedAt === Infinity) this.#noteBudget(now)
    else this.#budgetRefusedAt = now
  }

  /** Whether the call can move at once, and for free, to another replica. */
  canFailOver(need: Need, now: number): boolean {
    return !!this.#balancer?.canFailOver(this, need, now)
  }

  /** For an attempt that holds a slot and is about to be sent. */
  assign(need: Need, now: number): Assignment {
    const { breaker } = this
    const replica = this.#balancer?.begin(this, need, now)
    return { ticket: breaker?.send() ?? 0, isProbe: this.isDown, replica, replicaTicket: replica?.breaker?.send() ?? 0 }
  }

  /** An attempt is no longer waited for. */
  end({ replica }: Assignment, failure: Failure | undefined, abandoned: boolean, now: number): void {
    if (replica) this.#balancer?.end(replica, failure, abandoned, now)
    if (failure) this.#failedAt = now
    // A batch's calls share their rate limit, so one 429 pauses them all.
    const pauseMs = this.settings.wait && failure?.kind === 'throttled' ? floorMs(failure) : Infinity
    if (pauseMs > DAY_MS) return
    this.queue.resumeGently(now + pauseMs, pauseMs)
    this.#noteLimit(pauseMs, now)
  }

  /** What an answer or a failure says about the dependency, given the time that its attempt was allowed. */
  healthOf(failure: Failure | undefined, allowedMs: number, { deadlineMs, attemptTimeoutMs }: Settings): Health {
    if (!failure) return 'success'
    // A service that sheds is alive, but one that sheds everything is as good as down to a job that can wait.
    if (failure.kind === 'overloaded' && this.settings.wait) return 'failure'
    if (failure.kind !== 'timeout') return failure.kind === 'error' && !failure.isRoutine ? 'failure' : 'neutral'
    // Otherwise one caller with a tiny deadline could open the breaker for everyone.
    return allowedMs >= Math.min(this.patienceMs, deadlineMs / 2, attemptTimeoutMs / 2) ? 'failure' : 'neutral'
  }

  /** Call it once for each assignment, whenever its result is known. */
  learn(assignment: Assignment, health: Health, durationMs: number, now: number, meaning?: Meaning): void {
    const { breaker } = this
    const { replica, replicaTicket, ticket } = assignment
    if (replica && health === 'failure') replica.failedAt = now
    if (replica) {
      const seen = { health: meaning?.fault ? 'failure' : health, status: meaning?.status, durationMs, at: now }
      this.#balancer?.learn(this, replica, replicaTicket, seen)
    }
    if (health === 'success') this.#slowMs = Math.max(durationMs, this.#slowMs * SLOW_DECAY)
    if (meaning?.quota) this.#rate?.learn(meaning.quota, now)
    if (meaning?.quota?.remaining === 0 && health === 'success') this.#noteLimit(meaning.quota.resetMs, now)
    if (breaker) this.outage.record(health, meaning?.failure?.kind === 'throttled', now)
    if (health === 'failure' && this.isHopeless(now)) this.queue.refuseAll('breaker-open', now)
    if (!breaker?.record(ticket, health, now)) return
    if (!breaker.isOpen) this.queue.resumeGently(now, now - breaker.openedAt)
    this.#announce(breaker)
  }

  snapshot(): Snapshot {
    const { settings, breaker, queue } = this
    return {
      name: settings.name,
      breaker: breaker ? (breaker.isOpen ? 'open' : 'closed') : 'off',
      budget: this.#budget instanceof TokenBucket ? this.#budget.tokens(settings.clock.now()) : undefined,
      active: queue.active,
      waiting: queue.waiting,
    }
  }

  #noteLimit(waitMs: number, now: number): void {
    if (waitMs >= RECENT_MS) this.#limitedUntil = now + waitMs
  }

  #announce({ isOpen }: Breaker): void {
    const { name, onEvent } = this.settings
    emit(onEvent, { type: 'breaker', name, state: isOpen ? 'open' : 'closed' })
  }

  #noteBudget(refusedAt: number): void {
    const { name, onEvent } = this.settings
    this.#budgetRefusedAt = refusedAt
    emit(onEvent, { type: 'budget', name, state: refusedAt === Infinity ? 'available' : 'empty' })
  }
}
