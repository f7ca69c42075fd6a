import type { Attempt } from '../../engine/attempt.ts'
import { Call } from '../../engine/call.ts'
import type { Dependency } from '../../engine/dependency.ts'
import type { Reason } from '../../engine/failure.ts'
import type { Safety, Work } from '../../engine/work.ts'
import { requestSafety } from '../../http/outgoing.ts'
import { type Cause, type Manner, type Receiver, type SimulatedReply, SimulatedRequest } from './exchange.ts'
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

  constructor(edge: Edge, caller: Caller) {
    this.safety = requestSafety(edge.method, edge.keyed)
    this.#edge = edge
    this.#caller = caller
  }

  send(attempt: Attempt<SimulatedReply>): void {
    const edge = this.#edge
    edge.network.send(new SimulatedRequest(attempt, this.#caller, edge), edge.to)
  }

  resolve(reply: SimulatedReply, call: Call<SimulatedReply>): void {
    this.#caller.onResult(reply, call.reason)
  }

  reject(_error: unknown, call: Call<SimulatedReply>): void {
    this.#caller.onResult(undefined, call.reason)
  }
}

/** A call that has not started. Its result may come before `start` returns. */
export const newCall = (dependency: Dependency, edge: Edge, caller: Caller): Call<SimulatedReply> =>
  new Call(dependency, dependency.settings, new SimulatedFetch(edge, caller), caller.scope)
