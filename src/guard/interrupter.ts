import { timeoutError } from '../core/abort.ts'
import { Timer } from '../core/timer.ts'
import type { Visit } from './visit.ts'

/** A request's signal. Made only for a handler that asks, since it costs more than the rest of the guard. */
export class Interrupter {
  readonly #timer = new Timer(this)
  readonly #controller = new AbortController()
  readonly #visit: Visit

  constructor(visit: Visit) {
    this.#visit = visit
  }

  get signal(): AbortSignal {
    return this.#controller.signal
  }

  /** Call it whenever the deadline, or the caller's presence, may have changed. */
  review(now = this.#visit.clock.now()): void {
    const visit = this.#visit
    this.#timer.clear()
    if (visit.isCommitted || this.signal.aborted) return
    if (!visit.gone && now < visit.deadline) return this.#timer.set(visit.clock, visit.deadline, now)
    visit.expectSilence()
    this.#controller.abort(visit.gone ? new DOMException('The caller disconnected', 'AbortError') : timeoutError())
  }

  onDue(now: number): void {
    this.review(now)
  }
}
