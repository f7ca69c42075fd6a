import { systemClock } from '../../base/clock.ts'
import { Timer } from '../../base/timer.ts'

/** Calls back after a stretch of silence. Noting a sign of life costs one reading of the clock. */
export class Idle {
  readonly #timer = new Timer(this)
  readonly #limitMs: number
  readonly #onIdle: () => void
  #aliveAt = 0

  constructor(limitMs: number, onIdle: () => void) {
    this.#limitMs = limitMs
    this.#onIdle = onIdle
  }

  start(): this {
    this.touch()
    this.#timer.setLimit(systemClock, this.#aliveAt + this.#limitMs, this.#aliveAt)
    return this
  }

  stop(): void {
    this.#timer.clear()
  }

  touch(): void {
    this.#aliveAt = systemClock.now()
  }

  onDue(now: number): void {
    const dueAt = this.#aliveAt + this.#limitMs
    if (dueAt > now) this.#timer.setLimit(systemClock, dueAt, now)
    else this.#onIdle()
  }
}
