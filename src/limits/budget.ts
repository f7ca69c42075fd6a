/** Limits retries to a share of calls. Times are the policy clock's, in milliseconds. */
export interface Budget {
  /** Counts a new call. Never waits. */
  deposit(now: number): void
  /** Pays for one retry, or refuses it. A budget shared between processes may answer later. */
  withdraw(now: number): boolean | Promise<boolean>
}

export interface BudgetOptions {
  /** Retries allowed per call. Default 0.1. */
  ratio?: number
  /** Retries allowed on top of the ratio, so that a quiet caller can retry at all. Default 30. */
  reserve?: number
}

export const BUDGET_DEFAULTS = { ratio: 0.1, reserve: 30 }
/** A call deposits this share of `ratio`, which leaves room for the reserve within the promised load. */
export const DEPOSIT_SHARE = 0.9
export const IDLE_REFILL_PER_MS = 0.1 / 1000

/** A bucket rather than a sliding window, which lets 1.67× load through in an outage's first second. */
export class TokenBucket implements Budget {
  readonly #perCall: number
  readonly #reserve: number
  #tokens = 0
  #usedAt = -Infinity
  #secondStartedAt = -Infinity
  #thisSecond = 0
  #lastSecond = 0

  constructor({ ratio = BUDGET_DEFAULTS.ratio, reserve = BUDGET_DEFAULTS.reserve }: BudgetOptions = {}) {
    this.#perCall = ratio * DEPOSIT_SHARE
    this.#reserve = reserve
    this.#tokens = reserve
  }

  deposit(now: number): void {
    if (now - this.#secondStartedAt >= 1000) this.#startSecond(now)
    this.#thisSecond += this.#perCall
    // At least one token fits, or a budget with no reserve could never pay for a retry.
    const cap = Math.max(this.#reserve, this.#lastSecond, this.#thisSecond, 1)
    this.#tokens = Math.min(this.tokens(now) + this.#perCall, cap)
    this.#usedAt = now
  }

  withdraw(now: number): boolean {
    const tokens = this.tokens(now)
    if (tokens < 1) return false
    this.#tokens = tokens - 1
    this.#usedAt = now
    return true
  }

  /** Retries that could be paid for now. */
  tokens(now: number): number {
    if (this.#tokens >= this.#reserve) return this.#tokens
    return Math.min(this.#reserve, this.#tokens + Math.max(0, now - this.#usedAt) * IDLE_REFILL_PER_MS)
  }

  #startSecond(now: number): void {
    this.#lastSecond = now - this.#secondStartedAt < 2000 ? this.#thisSecond : 0
    this.#thisSecond = 0
    this.#secondStartedAt = now
  }
}
