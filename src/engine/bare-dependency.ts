import type { Breaker, Health } from '../limits/breaker.ts'
import { type Budget, TokenBucket } from '../limits/budget.ts'
import type { Queue } from '../limits/queue.ts'
import type { Attempt } from './attempt.ts'
import type { Call } from './call.ts'
import { emit } from './events.ts'
import type { Failure } from './failure.ts'
import { isBudget, type Settings } from './options.ts'

// A budget under pressure flips with every call, so it is reported available only after this long with no refusal.
const BUDGET_CALM_MS = 5000

type Gate = Pick<Queue, 'limit' | 'active' | 'enter' | 'holds' | 'leave'>

const ALWAYS_OPEN: Gate = {
  limit: Infinity,
  active: 0,
  enter: (waiter, _leftMs, now) => void waiter.admit({ release() {}, cancel() {} }, now),
  holds: () => false,
  leave() {},
}

/** Calls that share only a budget, as those of `retry` do. A bundle with no other kind needs no breaker or queue. */
export class BareDependency {
  readonly settings: Settings
  readonly budget: Budget | undefined
  readonly breaker: Breaker | undefined
  readonly queue: Gate = ALWAYS_OPEN
  #budgetRefusedAt = Infinity

  constructor(settings: Settings) {
    const { budget } = settings
    this.settings = settings
    this.budget = isBudget(budget) ? budget : budget ? new TokenBucket(budget) : undefined
  }

  countCall(now: number): void {
    this.budget?.deposit(now)
    if (now - this.#budgetRefusedAt >= BUDGET_CALM_MS) this.#noteBudget(Infinity)
  }

  countRefusedRetry(now: number): void {
    if (this.#budgetRefusedAt === Infinity) this.#noteBudget(now)
    else this.#budgetRefusedAt = now
  }

  /** An attempt that holds a slot is about to be sent. */
  begin<T>(_attempt: Attempt<T>, _now: number): void {}

  /** An attempt has ended. The caller still has to release its slot. */
  end<T>(_attempt: Attempt<T>, _failure: Failure | undefined, _now: number): void {}

  /** What an attempt has shown of the dependency's health. */
  learn(_ticket: number, _verdict: Health, _startedAt: number, _now: number): void {}

  /** Whether the call can move at once, and for free, to another replica. */
  canFailOver<T>(_call: Call<T>, _now: number): boolean {
    return false
  }

  #noteBudget(refusedAt: number): void {
    const { name, onEvent } = this.settings
    this.#budgetRefusedAt = refusedAt
    emit(onEvent, { type: 'budget', name, state: refusedAt === Infinity ? 'available' : 'empty' })
  }
}
