import { timeoutError } from '../base/abort.ts'
import type { Clock } from '../base/clock.ts'
import { Timer } from '../base/timer.ts'

export interface SignalledRequest {
  readonly clock: Clock
  /** The caller has disconnected. */
  readonly gone: boolean
  /** The work must run to its end, whatever the caller does. */
  readonly isCommitted: boolean
  deadlineOn(clock: Clock): number
  expectSilence(): void
}

/** A request's signal. Made only for a handler that asks, since it costs more than the rest of the guard. */
export class RequestSignal {
  readonly #timer = new Timer(this)
  readonly #controller = new AbortController()
  readonly #request: SignalledRequest

  constructor(request: SignalledRequest) {
    this.#request = request
  }

  get signal(): AbortSignal {
    return this.#controller.signal
  }

  /** Call it whenever the deadline, or the caller's presence, may have changed. */
  review(now = this.#request.clock.now()): void {
    const request = this.#request
    this.#timer.clear()
    if (request.isCommitted || this.signal.aborted) return
    const deadline = request.deadlineOn(request.clock)
    if (!request.gone && now < deadline) return this.#timer.setLimit(request.clock, deadline, now)
    request.expectSilence()
    this.#controller.abort(request.gone ? new DOMException('The caller disconnected', 'AbortError') : timeoutError())
  }

  onDue(now: number): void {
    this.review(now)
  }
}
