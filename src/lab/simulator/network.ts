import type { Clock } from '../../base/clock.ts'
import type { Receiver, SimulatedReply, SimulatedRequest } from './exchange.ts'

/** Retries multiply without bound in some scenarios, and no check beforehand can tell in which. */
export const MAX_IN_FLIGHT = 500_000
const MAX_SENT = 200_000_000

/** The run grew past a limit. */
export class TooLargeError extends Error {}

/** Carries requests and replies, each after the same delay. */
export class Network {
  readonly #clock: Clock
  readonly #delayMs: number
  #sent = 0
  #answered = 0

  constructor(clock: Clock, delayMs: number) {
    this.#clock = clock
    this.#delayMs = delayMs
  }

  send(request: SimulatedRequest, to: Receiver): void {
    this.#sent++
    this.#clock.setTimer(() => {
      this.#checkSize()
      to.receive(request)
    }, this.#delayMs)
  }

  /** An error is a connection that was refused or broke. */
  reply(request: SimulatedRequest, reply: SimulatedReply | Error): void {
    this.#answered++
    if (!request.closed) this.#clock.setTimer(() => request.onReply(reply), this.#delayMs)
  }

  #checkSize(): void {
    if (this.#sent > MAX_SENT) throw new TooLargeError(`it sent more than ${MAX_SENT.toLocaleString('en')} requests`)
    if (this.#sent - this.#answered <= MAX_IN_FLIGHT) return
    throw new TooLargeError(`it had more than ${MAX_IN_FLIGHT.toLocaleString('en')} requests unanswered`)
  }
}
