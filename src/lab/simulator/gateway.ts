import { Balancer } from '../../engine/balancer.ts'
import { Dependency } from '../../engine/dependency.ts'
import type { Settings } from '../../engine/options.ts'
import { Replica } from '../../engine/replica.ts'
import type { Attempt } from '../../engine/work.ts'
import type { HeaderList } from '../../gateway/header-list.ts'
import { routeSettings, type Surroundings, upstreamLimit, upstreamSettings } from '../../gateway/proxy/policy.ts'
import { ProxyCall } from '../../gateway/proxy/proxy-call.ts'
import type { Recipient } from '../../gateway/proxy/recipient.ts'
import type { Outbound, Sender } from '../../gateway/proxy/transport.ts'
import type { Head } from '../../gateway/routing/response-headers.ts'
import { IDEMPOTENCY_KEY } from '../../http/headers.ts'
import { type Receiver, readerOf, type SimulatedReply, SimulatedRequest } from './exchange.ts'
import type { GatewaySpec } from './gateway-spec.ts'
import type { Network } from './network.ts'

type Member = Replica & { readonly endpoint: Receiver }

/** One process of a gateway: its own call logic on the simulated network. It takes no time, and never fails. */
export class SimulatedGateway implements Receiver {
  readonly dependency: Dependency
  readonly #spec: GatewaySpec
  readonly #network: Network
  readonly #settings: Settings

  constructor(spec: GatewaySpec, endpoints: Receiver[], network: Network, around: Surroundings) {
    const members = endpoints.map((endpoint, index): Member => {
      const { weight, backup } = spec.upstream.servers[index] ?? {}
      return Object.assign(new Replica(`${index + 1}`, weight, backup), { endpoint })
    })
    this.#spec = spec
    this.#network = network
    this.#settings = routeSettings(spec.route, around)
    const settings = upstreamSettings(spec.service, spec.upstream, around, spec.workers)
    this.dependency = new Dependency(settings, new Balancer(members), upstreamLimit(settings, spec.upstream))
  }

  receive(request: SimulatedRequest): void {
    const { route, trustsCallers } = this.#spec
    const { method, path = '/', keyed } = request.manner
    // Which key the caller chose makes no difference here.
    const key = keyed ? 'key' : undefined
    const proxied = {
      route,
      settings: this.#settings,
      dependency: this.dependency,
      method,
      path,
      header: readerOf(key ? { ...request.headers, [IDEMPOTENCY_KEY]: key } : request.headers),
      trusted: trustsCallers,
      key: route.idempotency === 'upstream' ? key : undefined,
      receivedAt: this.#settings.clock.now(),
    }
    const reply = ({ status, headers = [] }: { status: number; headers?: readonly string[] }) =>
      this.#network.reply(request, { status, headers: byName(headers) })
    const call = new ProxyCall(
      proxied,
      (attempt, sender) => new SimulatedOutbound(request, attempt, sender, this.#network),
      { source: undefined, begin: reply, fail: reply, write: () => true, end() {} },
    )
    request.onClose = () => call.cancel()
    call.start()
    if (request.closed) call.cancel()
  }
}

class SimulatedOutbound implements Outbound {
  head: Head | undefined
  readonly unsent = false
  readonly isFlushed = true
  isOpen = true
  readonly #inbound: SimulatedRequest
  readonly #attempt: Attempt<Outbound>
  readonly #sender: Sender
  readonly #network: Network
  #request: SimulatedRequest | undefined

  constructor(inbound: SimulatedRequest, attempt: Attempt<Outbound>, sender: Sender, network: Network) {
    this.#inbound = inbound
    this.#attempt = attempt
    this.#sender = sender
    this.#network = network
  }

  start(attemptHeaders: HeaderList): void {
    const inbound = this.#inbound
    const headers = byName(attemptHeaders)
    this.#request = new SimulatedRequest(this.#attempt, inbound, inbound.manner, headers, (reply) => this.#hear(reply))
    this.#network.send(this.#request, (this.#attempt.replica as Member).endpoint)
  }

  deliver(recipient: Recipient): void {
    recipient.begin(this.head as Head)
  }

  resume(): void {}

  discard(): void {}

  abort(): void {
    if (this.isOpen) this.#request?.close()
    this.isOpen = false
  }

  #hear(reply: SimulatedReply | Error): void {
    if (!this.isOpen) return
    this.isOpen = false
    if (reply instanceof Error) return this.#sender.onFailure(reply)
    this.head = { status: reply.status, headers: reply.headers ? Object.entries(reply.headers).flat() : [] }
    this.#sender.onHead(this.head)
  }
}

function byName(list: readonly string[]): Record<string, string> | undefined {
  if (list.length === 0) return undefined
  const headers: Record<string, string> = {}
  for (let index = 0; index < list.length; index += 2) headers[list[index] as string] = list[index + 1] as string
  return headers
}
