// The two limits on a response's body, which is read after its call has settled.
import { timeoutError } from '../../base/abort.ts'
import type { Clock } from '../../base/clock.ts'
import { type Sleeper, Timer } from '../../base/timer.ts'
import type { CallEnd } from '../../engine/work.ts'

export type Cut = (error: Error) => void

export type Deadlines = Pick<CallEnd, 'bodyDeadline' | 'parent'>

const deadlineOf = (clock: Clock, { bodyDeadline, parent }: Deadlines) =>
  Math.min(bodyDeadline, parent?.deadlineOn(clock, true) ?? Infinity)

/** Cuts at any deadline that the user set. Once none is ahead it keeps nothing, since it may outlive its scope. */
export class DeadlineTimer {
  #timer: Timer | undefined

  start(clock: Clock, { bodyDeadline, parent }: Deadlines, cut: Cut): this {
    const deadlines = { bodyDeadline, parent }
    const at = deadlineOf(clock, deadlines)
    if (at === Infinity) return this
    const onDue = (now: number) => {
      this.stop()
      // The inherited deadline may have been lifted meanwhile.
      if (deadlineOf(clock, deadlines) > now) this.start(clock, deadlines, cut)
      else cut(timeoutError())
    }
    this.#timer = new Timer({ onDue }, true)
    this.#timer.setLimit(clock, at, clock.now())
    return this
  }

  stop(): void {
    this.#timer?.clear()
    this.#timer = undefined
  }
}

/** Cuts a body that falls silent while its reader waits. A reader that is slow itself does not count. */
export class IdleTimer implements Sleeper {
  readonly #timer = new Timer(this, true)
  readonly #clock: Clock
  readonly #idleMs: number
  readonly #cut: Cut
  #dueAt = Infinity

  constructor(clock: Clock, idleMs: number, cut: Cut) {
    this.#clock = clock
    this.#idleMs = idleMs
    this.#cut = cut
  }

  /** Counts the silence from now. One timer serves however many chunks arrive. */
  restart(): void {
    const now = this.#clock.now()
    if (this.#dueAt === Infinity) this.#timer.setLimit(this.#clock, now + this.#idleMs, now)
    this.#dueAt = now + this.#idleMs
  }

  stop(): void {
    this.#timer.clear()
    this.#dueAt = Infinity
  }

  onDue(now: number): void {
    if (this.#dueAt > now) return this.#timer.setLimit(this.#clock, this.#dueAt, now)
    this.stop()
    this.#cut(new DOMException(`The response was silent for ${this.#idleMs} ms`, 'TimeoutError'))
  }
}
