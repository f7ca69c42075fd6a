import { type Clock, DAY_MS } from './clock.ts'

export interface Sleeper {
  /** Runs in no particular async context. `lateMs` is large when the process was frozen or stalled. */
  onDue(now: number, lateMs: number): void
}

// A timer this late was held up, and so was any answer: timers run before sockets are read.
const HELD_UP_MS = 5
const MAX_GRACE_MS = 100

/**
 * At most one pending wake-up. Each has a real timer of its own: one shared between calls would strand them all when
 * the platform dropped it, as test frameworks do, and Cloudflare's runtime when a request ends.
 */
export class Timer {
  dueAt = Infinity
  readonly #owner: Sleeper
  readonly #inBackground: boolean
  #cancel: (() => void) | undefined

  /** A timer in the background does not keep the process alive. */
  constructor(owner: Sleeper, inBackground = false) {
    this.#owner = owner
    this.#inBackground = inBackground
  }

  /** Replaces any pending wake-up. */
  set(clock: Clock, at: number, now: number): void {
    this.dueAt = at
    this.#arm(clock, at, now, false)
  }

  /** Like `set`, for a limit on waiting for an answer. After a stall, an answer that has arrived is read first. */
  setLimit(clock: Clock, at: number, now: number): void {
    this.dueAt = at
    this.#arm(clock, at, now, true)
  }

  clear(): void {
    this.#cancel?.()
    this.#cancel = undefined
  }

  #arm(clock: Clock, at: number, now: number, givesGrace: boolean): void {
    this.clear()
    if (at === Infinity) return
    const step = Math.min(at, now + DAY_MS)
    const fire = () => {
      // On Workers, one request cannot cancel another's timer.
      if (this.#cancel !== cancel) return
      // Real timers fire up to a millisecond early, and some fake ones leave `performance.now` alone.
      const later = Math.max(clock.now(), step)
      const lateMs = later - this.dueAt
      this.#cancel = undefined
      if (later < at) this.#arm(clock, at, later, givesGrace)
      else if (givesGrace && lateMs > HELD_UP_MS)
        this.#arm(clock, later + Math.min(2 * lateMs, MAX_GRACE_MS), later, false)
      else this.#owner.onDue(later, lateMs)
    }
    const cancel = clock.setTimer(fire, Math.max(0, step - now), this.#inBackground)
    this.#cancel = cancel
  }
}
