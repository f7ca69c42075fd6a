import type { Attempt } from '../../core/attempt.ts'
import { Call } from '../../core/call.ts'
import type { Dependency } from '../../core/dependency.ts'
import type { Safety, Work } from '../../core/work.ts'
import { requestSafety, writeAttemptHeaders } from '../../http/outgoing.ts'
import type { Cause, Endpoint, Reply } from './exchange.ts'
import type { Network } from './network.ts'

/** How calls travel along one edge of the graph. */
export interface Route {
  readonly network: Network
  readonly to: Endpoint
  readonly method: string
  readonly keyed: boolean
  readonly safety?: Safety
  /** Whether attempts carry the headers that tell the next hop about them. */
  readonly announces: boolean
}

/** A simulated request, as work for the real loop. */
class SimulatedWork implements Work<Reply> {
  readonly safety: Safety
  readonly #route: Route
  readonly #cause: Cause

  constructor(route: Route, cause: Cause) {
    this.safety = route.safety ?? requestSafety(route.method, route.keyed)
    this.#route = route
    this.#cause = cause
  }

  send(attempt: Attempt<Reply>): void {
    const { network, to, method, keyed, announces } = this.#route
    const headers: Record<string, string> | undefined = announces ? {} : undefined
    if (headers) {
      writeAttemptHeaders(attempt, (name, value) => {
        headers[name] = value
      })
    }
    network.send({ attempt, headers, cause: this.#cause, method, keyed }, to)
  }

  resolve(reply: Reply, call: Call<Reply>): void {
    this.#cause.onResult(reply, call.reason)
  }

  reject(_error: unknown, call: Call<Reply>): void {
    this.#cause.onResult(undefined, call.reason)
  }
}

/** The result comes to `cause`, perhaps before this returns. */
export function call(dependency: Dependency, route: Route, cause: Cause): Call<Reply> {
  const started = new Call(dependency, dependency.settings, new SimulatedWork(route, cause), cause.visit)
  started.start()
  return started
}
