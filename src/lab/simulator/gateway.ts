import type { Attempt } from '../../engine/attempt.ts'
import { Balancer, Replica } from '../../engine/balancer.ts'
import { Call } from '../../engine/call.ts'
import { Dependency } from '../../engine/dependency.ts'
import type { Settings } from '../../engine/options.ts'
import type { Safety, Work } from '../../engine/work.ts'
import { callProblem } from '../../gateway/problem.ts'
import {
  answerFailure,
  isRetried,
  keepSlot,
  queueKind,
  retryAdvice,
  routeSafety,
  routeSettings,
  type Surroundings,
  slotHeldMs,
  upstreamSettings,
} from '../../gateway/proxy/policy.ts'
import { readRetriedAbove, readTimeoutMs } from '../../http/incoming.ts'
import { Scope } from '../../scope/scope.ts'
import { type Cause, type Headers, type Receiver, readerOf, type SimulatedReply, SimulatedRequest } from './exchange.ts'
import type { GatewaySpec } from './gateway-spec.ts'
import type { Network } from './network.ts'

type Member = Replica & { readonly endpoint: Receiver }

/** The gateway's rules on the simulated network. It takes no time, and never fails. */
export class SimulatedGateway implements Receiver {
  readonly spec: GatewaySpec
  readonly network: Network
  readonly settings: Settings
  readonly dependency: Dependency

  constructor(spec: GatewaySpec, endpoints: Receiver[], network: Network, around: Surroundings) {
    const members = endpoints.map((endpoint, index): Member => {
      const { weight, backup } = spec.upstream.servers[index] ?? {}
      return Object.assign(new Replica(`${index + 1}`, weight, backup), { endpoint })
    })
    this.spec = spec
    this.network = network
    this.settings = routeSettings(spec.route, around)
    const settings = upstreamSettings(spec.service, spec.upstream, around)
    this.dependency = new Dependency(settings, new Balancer(members), queueKind(spec.upstream))
  }

  receive(request: SimulatedRequest): void {
    new Forwarding(this, request).start()
  }
}

/** One request, as the work of one call. */
class Forwarding implements Work<SimulatedReply>, Cause {
  readonly safety: Safety
  readonly measured: boolean
  readonly latencyMs: number | undefined
  readonly scope: Scope
  readonly gateway: SimulatedGateway
  retriesUntil = Infinity
  readonly #request: SimulatedRequest
  #leg: Leg | undefined

  constructor(gateway: SimulatedGateway, request: SimulatedRequest) {
    const { route, trustsCallers } = gateway.spec
    const { clock } = gateway.settings
    const header = readerOf(request.headers)
    const failFast = trustsCallers && readRetriedAbove(header) ? 'above' : undefined
    this.safety = routeSafety(route, request.manner.method, request.manner.keyed)
    this.measured = request.cause.measured
    this.latencyMs = request.cause.latencyMs
    this.scope = new Scope(undefined, clock, clock.now() + readTimeoutMs(header), failFast)
    this.gateway = gateway
    this.#request = request
  }

  /** Its caller chose the key. Which one makes no difference here. */
  get key(): string | undefined {
    return this.safety === 'keyed' ? 'key' : undefined
  }

  get isWanted(): boolean {
    return this.#request.isWanted
  }

  get replayable(): boolean {
    return this.scope.clock.now() <= this.retriesUntil
  }

  start(): void {
    const call = new Call(this.gateway.dependency, this.gateway.settings, this, this.scope)
    this.#request.onClose = () => call.cancel(undefined)
    call.start()
    if (this.#request.closed) call.cancel(undefined)
  }

  send(attempt: Attempt<SimulatedReply>): void {
    const { spec, network } = this.gateway
    if (attempt.number === 1) this.retriesUntil = attempt.sentAt + (spec.route.retryWindowMs ?? Infinity)
    this.#leg?.stopLingering()
    this.#leg = new Leg(attempt, this, { ...this.#request.manner, announces: true })
    network.send(this.#leg, (attempt.replica as Member).endpoint)
  }

  resolve({ status, headers }: SimulatedReply, call: Call<SimulatedReply>): void {
    this.#reply(status, headers, call)
  }

  reject(error: unknown, call: Call<SimulatedReply>): void {
    const { status, headers: list = [] } = callProblem(error)
    const headers = Object.fromEntries(list.flatMap((name, index) => (index % 2 ? [] : [[name, `${list[index + 1]}`]])))
    this.#reply(status, headers, call)
  }

  #reply(status: number, headers: Headers | undefined, call: Call<SimulatedReply>): void {
    const advice = retryAdvice(this.scope, call, this.#request.manner.keyed, status, readerOf(headers))
    const reply = { status, headers: advice ? { ...headers, ...advice } : headers }
    this.gateway.network.reply(this.#request, reply)
  }
}

/** An attempt on its way to a replica. One that the call gives up may linger, and keep its slot. */
class Leg extends SimulatedRequest {
  declare readonly cause: Forwarding
  #freeSlot: (() => void) | undefined
  #cancelLingering: (() => void) | undefined

  override onReply(reply: SimulatedReply | Error): void {
    const { attempt, cause } = this
    const { route } = cause.gateway.spec
    if (attempt.abandoned) return this.stopLingering()
    if (reply instanceof Error) {
      if (!isRetried(route, reply)) cause.retriesUntil = -Infinity
      return attempt.fail(reply)
    }
    const { status, headers } = reply
    attempt.status = status
    attempt.answer(reply, status < 400 ? undefined : answerFailure(route, status, readerOf(headers), cause.safety))
  }

  override onAbandon(): void {
    const { attempt, cause } = this
    const { spec } = cause.gateway
    if (!isRetried(spec.route, 'timeout')) cause.retriesUntil = -Infinity
    const heldMs = slotHeldMs(attempt, spec.route, attempt.clock.now())
    if (heldMs < 1) return this.close()
    this.#freeSlot = keepSlot(attempt.call)
    this.#cancelLingering = attempt.clock.setTimer(() => this.stopLingering(), heldMs)
  }

  stopLingering(): void {
    if (!this.#cancelLingering) return
    this.#cancelLingering()
    this.#cancelLingering = undefined
    this.close()
    this.#freeSlot?.()
  }
}
