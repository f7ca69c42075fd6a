import { type Call, createCall } from '../../engine/call.ts'
import type { Dependency } from '../../engine/dependency.ts'
import type { Attempt, CallEnd, Work } from '../../engine/work.ts'
import { failAttempt, meaningOfStatus } from '../../failures/judge.ts'
import { requestSafety, writeAttemptHeaders } from '../../http/outgoing.ts'
import type { Reason } from '../../scope/failure.ts'
import type { Safety } from '../../scope/verdict.ts'
import { type Cause, type Manner, type Receiver, readerOf, type SimulatedReply, SimulatedRequest } from './exchange.ts'
import type { Network } from './network.ts'

/** One edge of the graph. */
export interface Edge extends Manner {
  readonly network: Network
  readonly to: Receiver
}

export interface Caller extends Cause {
  /** The call has ended, with or without an answer. `reason` is why the engine gave up, if it did. */
  onResult(reply: SimulatedReply | undefined, reason?: Reason): void
}

/** A simulated fetch, as work for the real loop. */
class SimulatedFetch implements Work<SimulatedReply> {
  readonly safety: Safety
  readonly #edge: Edge
  readonly #caller: Caller
  #request: SimulatedRequest | undefined

  constructor(edge: Edge, caller: Caller) {
    this.safety = requestSafety(edge.method, edge.keyed)
    this.#edge = edge
    this.#caller = caller
  }

  send(attempt: Attempt<SimulatedReply>): void {
    const edge = this.#edge
    const headers: Record<string, string> = {}
    if (edge.announces) writeAttemptHeaders(attempt, (name, value) => (headers[name] = value))
    this.#request = new SimulatedRequest(attempt, this.#caller, edge, headers, (reply) => {
      if (reply instanceof Error) failAttempt(attempt, reply, undefined)
      else attempt.answer(reply, meaningOfStatus(reply.status, readerOf(reply.headers), edge.keyed))
    })
    edge.network.send(this.#request, edge.to)
  }

  abandon(): void {
    this.#request?.close()
  }

  resolve(reply: SimulatedReply, end: CallEnd): void {
    this.#caller.onResult(reply, end.reason)
  }

  reject(_error: unknown, end: CallEnd): void {
    this.#caller.onResult(undefined, end.reason)
  }
}

/** A call that has not started. Its result may come before `start` returns. */
export const newCall = (dependency: Dependency, edge: Edge, caller: Caller): Call =>
  createCall(dependency, dependency.settings, new SimulatedFetch(edge, caller), caller.scope)
