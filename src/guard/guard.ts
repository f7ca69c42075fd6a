import { systemClock } from '../base/clock.ts'
import type { Snapshot } from '../engine/dependency.ts'
import { emit, isHeard } from '../engine/events.ts'
import type { ProblemResponse } from '../http/problem.ts'
import { AdaptiveLimit } from '../limits/adaptive/adaptive-limit.ts'
import { canPace, PacedLimit } from '../limits/adaptive/paced-limit.ts'
import { TokenBucket } from '../limits/budget.ts'
import { Queue } from '../limits/queue.ts'
import { Admission, type Entrant } from './admission.ts'
import { SHED, tooLate } from './answers.ts'
import { type GuardOptions, type GuardSettings, resolveGuardOptions } from './options.ts'
import type { RequestScope } from './request-scope.ts'

export type GuardSnapshot = Omit<Snapshot, 'breaker'>

/** Decides which requests a service starts on, and when. It knows no framework, and does no I/O. */
export class Guard {
  readonly settings: GuardSettings
  readonly queue: Queue
  readonly #budget: TokenBucket | false
  readonly #adapts: boolean
  readonly #tooLate: ProblemResponse

  constructor(options: GuardOptions = {}) {
    this.settings = resolveGuardOptions(options)
    const { clock, concurrency, adaptive, budget, minMs } = this.settings
    this.#adapts = adaptive && concurrency === Infinity
    // An injected clock has no event loop behind it.
    const adaptiveLimit = () => (canPace && clock === systemClock ? new PacedLimit(clock) : new AdaptiveLimit())
    this.queue = new Queue(clock, this.#adapts ? adaptiveLimit() : concurrency)
    this.#budget = budget !== false && new TokenBucket(budget)
    this.#tooLate = tooLate(minMs)
  }

  /** A request may enter several guards in turn, such as the application's and then its route's. */
  enter(scope: RequestScope, entrant: Entrant): void {
    const { clock, deadlineMs, minMs, budget } = this.settings
    const isFirst = scope.budget === undefined
    const now = isFirst ? scope.arrivedAt : clock.now()
    // One failure is paid for once: from the first guard's budget, unless a later one was given its own.
    if (isFirst || (budget !== undefined && scope.budget !== this.#budget)) {
      scope.budget = this.#budget
      if (this.#budget && !scope.isRetry) this.#budget.deposit(now)
    }
    scope.shorten(scope.arrivedAt + deadlineMs)
    const endsAt = scope.deadlineOn(clock)
    if (endsAt < now + minMs) return entrant.refuse(this.turnAway(scope, 'deadline', now))
    // Without a deadline no wait is too long, so there is nothing to adapt to.
    const isCounted = (this.#adapts ? endsAt : this.queue.limit) < Infinity
    // A request that met this guard twice would wait for its own slot.
    if (!isCounted || scope.admissions?.some((admission) => admission.guard === this)) return entrant.admit()
    const admission = new Admission(this, scope, entrant)
    scope.admissions ??= []
    scope.admissions.push(admission)
    admission.start(endsAt - now, now)
  }

  /** Reports a refusal, and returns the answer to it. */
  turnAway(scope: RequestScope, reason: 'deadline' | 'overloaded', now: number): ProblemResponse {
    const { name, onEvent } = this.settings
    scope.turnedAway = true
    if (isHeard(onEvent)) {
      const waitedMs = now - scope.arrivedAt
      const unstarted = { outcome: 'not-sent', attempts: 0, history: [], waitedMs, durationMs: waitedMs } as const
      emit(onEvent, { type: 'call', name, result: 'gave-up', reason, ...unstarted })
    }
    return reason === 'deadline' ? this.#tooLate : SHED
  }

  snapshot(): GuardSnapshot {
    const { name, clock } = this.settings
    const { active, waiting } = this.queue
    return { name, budget: this.#budget ? this.#budget.tokens(clock.now()) : undefined, active, waiting }
  }
}

/** What `guard()` returns on every framework. */
export type Guarding<Middleware> = Middleware & {
  /** Slots in use, requests queued, and retries that the budget could pay for. */
  snapshot(): GuardSnapshot
}

export const withSnapshot = <M extends object>(guard: Guard, middleware: M): Guarding<M> =>
  Object.assign(middleware, { snapshot: () => guard.snapshot() })
