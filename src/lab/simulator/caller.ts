import type { Attempt } from '../../core/attempt.ts'
import { Call } from '../../core/call.ts'
import type { Dependency } from '../../core/dependency.ts'
import type { Reason } from '../../core/failure.ts'
import type { Safety, Work } from '../../core/work.ts'
import { requestSafety } from '../../http/outgoing.ts'
import { type Cause, type Endpoint, type Manner, type Reply, Request } from './exchange.ts'
import type { Network } from './network.ts'

/** One edge of the graph. */
export interface Edge extends Manner {
  readonly network: Network
  readonly to: Endpoint
}

export interface Caller extends Cause {
  /** The call has ended, with or without an answer. `reason` is why the engine gave up, if it did. */
  onResult(reply: Reply | undefined, reason?: Reason): void
}

/** A simulated fetch, as work for the real loop. */
class Fetch implements Work<Reply> {
  readonly safety: Safety
  readonly #edge: Edge
  readonly #caller: Caller

  constructor(edge: Edge, caller: Caller) {
    this.safety = requestSafety(edge.method, edge.keyed)
    this.#edge = edge
    this.#caller = caller
  }

  send(attempt: Attempt<Reply>): void {
    const edge = this.#edge
    edge.network.send(new Request(attempt, this.#caller, edge), edge.to)
  }

  resolve(reply: Reply, call: Call<Reply>): void {
    this.#caller.onResult(reply, call.reason)
  }

  reject(_error: unknown, call: Call<Reply>): void {
    this.#caller.onResult(undefined, call.reason)
  }
}

/** A call that has not started. Its result may come before `start` returns. */
export const newCall = (dependency: Dependency, edge: Edge, caller: Caller): Call<Reply> =>
  new Call(dependency, dependency.settings, new Fetch(edge, caller), caller.scope)
