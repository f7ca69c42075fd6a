import { timeoutError } from '../base/abort.ts'
import { Timer } from '../base/timer.ts'
import type { RequestScope } from './request-scope.ts'

/** A request's signal. Made only for a handler that asks, since it costs more than the rest of the guard. */
export class RequestSignal {
  readonly #timer = new Timer(this)
  readonly #controller = new AbortController()
  readonly #scope: RequestScope

  constructor(scope: RequestScope) {
    this.#scope = scope
  }

  get signal(): AbortSignal {
    return this.#controller.signal
  }

  /** Call it whenever the deadline, or the caller's presence, may have changed. */
  review(now = this.#scope.clock.now()): void {
    const scope = this.#scope
    this.#timer.clear()
    if (scope.isCommitted || this.signal.aborted) return
    if (!scope.gone && now < scope.deadline) return this.#timer.set(scope.clock, scope.deadline, now)
    scope.expectSilence()
    this.#controller.abort(scope.gone ? new DOMException('The caller disconnected', 'AbortError') : timeoutError())
  }

  onDue(now: number): void {
    this.review(now)
  }
}
