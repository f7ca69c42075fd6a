export interface RateOptions {
  /** The most attempts started in any second. */
  perSecond: number
}

/** What a server says is left of its rate limit. */
export interface Quota {
  readonly remaining: number
  readonly resetMs: number
}

// Timers are late, so a turn that was missed may be made up for this long.
const CATCH_UP_MS = 20
// A second's turns are spread over a little more, since neither catching up nor the network may bunch them into less.
const SECOND_MS = 1000 + 2 * CATCH_UP_MS
// Servers round their resets to whole seconds.
const RESET_ERROR_MS = 1000

/** How fast a queue may admit: evenly at the user's rate, and within the quota that the server reports. */
export class Rate {
  readonly #intervalMs: number
  #turnAt = -Infinity
  #remaining = Infinity
  #resetAt = -Infinity
  /** The largest quota seen, which is what a reset is taken to bring. */
  #fullQuota: number | undefined

  constructor(perSecond = Infinity) {
    this.#intervalMs = SECOND_MS / perSecond
  }

  /** When the next attempt may start. Those `active` may not have been counted by the server yet. */
  nextAt(active: number): number {
    if (active < this.#remaining) return this.#turnAt
    return active < (this.#fullQuota ?? 1) ? Math.max(this.#turnAt, this.#resetAt) : Infinity
  }

  take(now: number): void {
    this.#turnAt = Math.max(this.#turnAt, now - CATCH_UP_MS) + this.#intervalMs
  }

  learn({ remaining, resetMs }: Quota, now: number): void {
    const resetAt = now + resetMs
    const isNew = now >= this.#resetAt || resetAt > this.#resetAt + RESET_ERROR_MS
    // Answers arrive out of order, so within one window the lowest figure is the latest.
    this.#remaining = isNew ? remaining : Math.min(this.#remaining, remaining)
    this.#resetAt = isNew ? resetAt : Math.min(this.#resetAt, resetAt)
    this.#fullQuota = Math.max(this.#fullQuota ?? 1, remaining + 1)
  }
}
