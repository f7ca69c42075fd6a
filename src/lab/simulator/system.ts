import { Dependency } from '../../engine/dependency.ts'
import { resolveOptions, type Settings } from '../../engine/options.ts'
import { Guard } from '../../guard/guard.ts'
import { FaultyService, type Job } from '../faulty-service.ts'
import { seededRandom } from '../random.ts'
import { VirtualClock } from '../virtual-clock.ts'
import type { Edge } from './caller.ts'
import type { Receiver } from './exchange.ts'
import { faultsOf } from './faults.ts'
import { SimulatedGateway } from './gateway.ts'
import { sampler } from './latency.ts'
import { Network } from './network.ts'
import type { Scenario } from './scenario-type.ts'
import type { EdgeSpec, ServiceSpec } from './schema.ts'
import { type ServiceCounts, SimulatedServer } from './server.ts'
import { guardFor, policyFor, type Strategy } from './strategy.ts'

interface Service {
  readonly servers: SimulatedServer[]
  readonly tally: ServiceCounts
  /** One for each process of the gateways before it. */
  readonly gateways: SimulatedGateway[]
  /** Where its callers send. */
  readonly front: Receiver
}

/** A scenario's services, wired together under one strategy. */
export class System {
  readonly clock = new VirtualClock()
  readonly services = new Map<string, Service>()
  readonly #scenario: Scenario
  readonly #strategy: Strategy
  readonly #network: Network
  readonly #onDependencyRequest: () => void
  readonly #seeds: () => number
  readonly #policyRandom: () => number

  constructor(scenario: Scenario, strategy: Strategy, onDependencyRequest: () => void) {
    this.#scenario = scenario
    this.#strategy = strategy
    this.#network = new Network(this.clock, scenario.networkMs)
    this.#onDependencyRequest = onDependencyRequest
    this.#seeds = seededRandom(scenario.seed)
    this.#policyRandom = this.newRandom()
    for (const name of Object.keys(scenario.services)) this.#service(name)
  }

  /** Each source of chance has a stream of its own, so that every strategy meets the same arrivals. */
  newRandom(): () => number {
    return seededRandom(this.#seeds() * 2 ** 32)
  }

  connect({ service, method, path, keyed, policy }: EdgeSpec): { settings: Settings; edge: Edge } {
    const options = { ...policyFor(this.#strategy, policy), clock: this.clock, random: this.#policyRandom }
    const announces = this.#strategy.like === 'stormless'
    return {
      settings: resolveOptions(options),
      edge: { network: this.#network, to: this.#service(service).front, method, path, keyed, announces },
    }
  }

  /** The policies with which other services, or a gateway, call this one. */
  callersOf(name: string): Dependency[] {
    const { gateways, front } = this.#service(name)
    if (gateways.length > 0) return gateways.map(({ dependency }) => dependency)
    return [...this.services.values()]
      .flatMap(({ servers }) => servers.flatMap(({ processes }) => processes))
      .flatMap(({ calls }) => calls)
      .filter(({ edge }) => edge.to === front)
      .map(({ dependency }) => dependency)
  }

  #service(name: string): Service {
    const known = this.services.get(name)
    if (known) return known
    const spec = this.#scenario.services[name] as ServiceSpec
    const tally = { requests: 0, finished: 0, wasted: 0 }
    const servers = Array.from({ length: spec.replicas }, (_, index) => this.#server(name, spec, index + 1, tally))
    const onRequest = name === this.#scenario.dependency ? this.#onDependencyRequest : undefined
    const endpoints = servers.map(
      (server): Receiver => ({
        receive(request) {
          if (request.measured) {
            tally.requests++
            onRequest?.()
          }
          server.receive(request)
        },
      }),
    )
    const wanted = this.#strategy.gateway
    const around = { clock: this.clock, random: this.#policyRandom }
    const gateways =
      wanted?.service === name
        ? Array.from(
            { length: wanted.instances * wanted.workers },
            () => new SimulatedGateway(wanted, endpoints, this.#network, around),
          )
        : []
    const service = {
      servers,
      tally,
      gateways,
      front: atRandom(gateways.length > 0 ? gateways : endpoints, this.newRandom()),
    }
    this.services.set(name, service)
    return service
  }

  #server(name: string, spec: ServiceSpec, replica: number, tally: ServiceCounts): SimulatedServer {
    const { clock } = this
    const random = this.newRandom()
    const { played, slowdown } = faultsOf(this.#scenario, name, replica, random)
    const draw = sampler(spec.latencyMs, random)
    const latencyMs = (job: Job) => (job.ownLatencyMs ?? draw()) * slowdown(clock.now())
    const { workers, capacity, instances, parallel } = spec
    const guard = guardFor(this.#strategy, spec)
    const edges = (spec.calls ?? []).map((call) => ({ ...this.connect(call), share: call.share }))
    return new SimulatedServer({
      clock,
      network: this.#network,
      workers: new FaultyService({ clock, random, workers, capacity, latencyMs, faults: played }),
      tally,
      instances,
      parallel,
      random,
      boot: () => ({
        guard: guard && new Guard({ ...guard, clock }),
        calls: edges.map(({ settings, ...call }) => ({ ...call, dependency: new Dependency(settings) })),
      }),
    })
  }
}

/** A load balancer that knows nothing of health, as a Kubernetes service's does not within a fault's first seconds. */
function atRandom(endpoints: Receiver[], random: () => number): Receiver {
  if (endpoints.length === 1) return endpoints[0] as Receiver
  return { receive: (request) => endpoints[Math.floor(random() * endpoints.length)]?.receive(request) }
}
