import type { Clock } from '../../core/clock.ts'
import { Dependency } from '../../core/dependency.ts'
import { resolveOptions } from '../../core/options.ts'
import { Replica, Replicas } from '../../core/replicas.ts'
import { Visit } from '../../guard/visit.ts'
import { requestSafety } from '../../http/outgoing.ts'
import { call } from './caller.ts'
import { type Endpoint, type Request, readerOf } from './exchange.ts'
import type { GatewaySpec } from './gateway-spec.ts'
import type { Network } from './network.ts'

class Upstream extends Replica {
  declare endpoint: Endpoint
}

/** The gateway's policy and choice of replica. It has no work of its own, and never fails. */
export class Gateway implements Endpoint {
  readonly dependency: Dependency
  readonly #spec: GatewaySpec
  readonly #network: Network
  readonly #chosen: Endpoint = { receive: (request) => (request.attempt.replica as Upstream).endpoint.receive(request) }

  constructor(spec: GatewaySpec, endpoints: Endpoint[], network: Network, world: { clock: Clock; random(): number }) {
    const members = endpoints.map((endpoint, index) => {
      const { weight, backup } = spec.servers?.[index] ?? {}
      return Object.assign(new Upstream(`${index + 1}`, weight, backup), { endpoint })
    })
    this.dependency = new Dependency(resolveOptions({ ...spec.policy, ...world }), new Replicas(members))
    this.#spec = spec
    this.#network = network
  }

  receive(request: Request): void {
    const { attempt, cause, method, keyed } = request
    const { route } = this.#spec
    const network = this.#network
    const visit = new Visit(this.dependency.settings.clock, readerOf(request.headers))
    const safety = requestSafety(method, keyed && route?.idempotency === 'upstream', route?.idempotent)
    const forwarded = call(
      this.dependency,
      { network, to: this.#chosen, method, keyed, safety, announces: true },
      {
        measured: cause.measured,
        latencyMs: cause.latencyMs,
        visit,
        get isWanted() {
          return !attempt.abandoned && cause.isWanted
        },
        onResult(reply, gaveUp) {
          const status = reply?.status ?? (gaveUp === 'deadline' ? 504 : 503)
          const amended = visit.respond(status, readerOf(reply?.headers))
          network.reply(request, { status, headers: { ...reply?.headers, ...amended?.headers } })
        },
      },
    )
    if (safety === 'safe') attempt.onAbandon = () => forwarded.cancel('the caller left')
  }
}
