import { lookup } from 'node:dns/promises'
import { type Clock, systemClock } from '../base/clock.ts'
import { formatAddress } from '../config/address.ts'
import type { GatewayConfig, ListenerConfig, Route } from '../config/types.ts'
import type { Listener as EventListener } from '../engine/events.ts'
import { KeyStores } from './proxy/key-stores.ts'
import { routeSettings, upstreamSettings } from './proxy/policy.ts'
import type { WatchCall } from './proxy/watcher.ts'
import { type Plan, planProxy, planResponse, withAdmission } from './routing/plan.ts'
import { type CountRequest, rateCounter } from './routing/rate-counter.ts'
import { Router } from './routing/router.ts'
import { readCertificates } from './server/certificates.ts'
import type { Access } from './server/handler.ts'
import { type ListenerSetup, ListeningServer } from './server/listener.ts'
import { TrustedProxies } from './server/proxies.ts'
import type { ReplayRoom } from './server/upload.ts'
import {
  type Resolver,
  readUpstreamTls,
  Upstream,
  type UpstreamSetup,
  type UpstreamSnapshot,
} from './upstream/upstream.ts'

export interface GatewayOptions {
  /** Hears of every call, and of changes to breakers and budgets. Events are named after their upstream. */
  onEvent?: EventListener
  /** Hears of every call as it starts, and follows it. */
  onCall?: WatchCall
  /** Hears of every request when it is over. */
  onAccess?: (access: Access) => void
  /** Default: the system's resolver. */
  resolve?: Resolver
  /** For deadlines, backoff, breakers and queues. The limits on connections keep real time. */
  clock?: Clock
}

export interface GatewaySnapshot {
  /** Open connections from clients. */
  readonly connections: number
  /** Memory held by request bodies that may be sent again. */
  readonly replayBytes: number
  readonly upstreams: UpstreamSnapshot[]
}

const systemResolver: Resolver = async (name) => (await lookup(name, { all: true })).map(({ address }) => address)

/**
 * Starts a gateway in this process. It keeps the counts of its rate limits itself, unless given a `countRequest`.
 *
 * @example
 * const gateway = await startGateway(loadConfig('gateway.yaml'))
 * await fetch(`${gateway.url}/orders/1`)
 * await gateway.close()
 */
export async function startGateway(
  config: GatewayConfig,
  options: GatewayOptions = {},
  countRequest = rateCounter(options.clock),
): Promise<Gateway> {
  const gateway = new Gateway(options, countRequest)
  await gateway.reload(config)
  return gateway
}

export class Gateway {
  readonly #options: GatewayOptions
  readonly #census = { connections: 0 }
  readonly #room: ReplayRoom = { eachBytes: 0, totalBytes: 0, usedBytes: 0 }
  readonly #keyStores = new KeyStores()
  readonly #countRequest: CountRequest
  #listeners = new Map<string, ListeningServer>()
  #upstreams = new Map<string, Upstream>()
  /** Listeners that a reload has removed, until they have drained. */
  #retired: Promise<unknown> = Promise.resolve()
  #changing: Promise<unknown> = Promise.resolve()
  #drainMs = 0

  constructor(options: GatewayOptions, countRequest: CountRequest) {
    this.#options = options
    this.#countRequest = countRequest
  }

  /** Of each listener, in the order of the configuration. */
  get urls(): string[] {
    return [...this.#listeners.values()].map(({ url }) => url)
  }

  /** Of the first listener. */
  get url(): string {
    return this.urls[0] as string
  }

  /** Requests in flight finish as they began. If it rejects, nothing has changed. */
  reload(config: GatewayConfig): Promise<void> {
    return this.#inTurn(() => this.#apply(config))
  }

  /** Stops accepting, and waits for the requests in flight. Those left after `drainMs` are cut. */
  close(drainMs?: number): Promise<void> {
    return this.#inTurn(async () => {
      const limitMs = drainMs ?? this.#drainMs
      const cutAt = performance.now() + limitMs
      await Promise.all([this.#retired, ...[...this.#listeners.values()].map((listener) => listener.close(limitMs))])
      await this.#keyStores.close(cutAt - performance.now())
      for (const upstream of this.#upstreams.values()) upstream.close()
    })
  }

  snapshot(): GatewaySnapshot {
    const upstreams = [...this.#upstreams.values()].map((upstream) => upstream.snapshot())
    return { connections: this.#census.connections, replayBytes: this.#room.usedBytes, upstreams }
  }

  #inTurn(change: () => Promise<void>): Promise<void> {
    const done = this.#changing.then(change)
    this.#changing = done.catch(() => {})
    return done
  }

  async #apply(config: GatewayConfig): Promise<void> {
    const { onEvent, onAccess, resolve = systemResolver, clock = systemClock } = this.#options
    const { limits } = config
    const upstreams = new Map<string, Upstream>()
    const changes = new Map<Upstream, UpstreamSetup>()
    for (const [name, upstream] of Object.entries(config.upstreams)) {
      const settings = upstreamSettings(name, upstream, { onEvent, clock }, config.workers)
      const setup = { config: upstream, settings, tls: readUpstreamTls(upstream.tls) }
      const running = this.#upstreams.get(name) ?? new Upstream(setup, resolve)
      upstreams.set(name, running)
      changes.set(running, setup)
    }
    await this.#keyStores.open(config.routes)
    const rates = { count: this.#countRequest, clock }
    const plans = config.routes.map((route) => withAdmission(this.#plan(route, upstreams), rates))
    const proxies = new TrustedProxies(config.trustedProxies)
    const setups = config.listen.map((listener): ListenerSetup => {
      const router = new Router(plans.filter(({ route }) => route.listeners?.includes(listener.name) ?? true))
      const site = { router, proxies, room: this.#room, clock, onAccess }
      return { config: listener, limits, certificates: readCertificates(listener), site }
    })
    const listeners = await this.#listen(setups)

    // Nothing can fail from here on.
    Object.assign(this.#room, { eachBytes: limits.replayBytes, totalBytes: limits.totalReplayBytes })
    const resolved = [...changes].map(([upstream, setup]) => upstream.configure(setup))
    for (const [index, listener] of [...listeners.values()].entries())
      listener.configure(setups[index] as ListenerSetup)
    for (const [name, upstream] of this.#upstreams) if (!upstreams.has(name)) upstream.close()
    for (const [key, listener] of this.#listeners) {
      if (!listeners.has(key)) this.#retired = Promise.all([this.#retired, listener.close(limits.drainMs)])
    }
    this.#listeners = listeners
    this.#upstreams = upstreams
    this.#drainMs = limits.drainMs
    await Promise.all(resolved)
  }

  #plan(route: Route, upstreams: Map<string, Upstream>): Plan {
    if (route.upstream === undefined) return planResponse(route)
    const upstream = upstreams.get(route.upstream) as Upstream
    const { onEvent, onCall, clock } = this.#options
    const settings = routeSettings(route, { onEvent, clock })
    return planProxy(route, { upstream, settings, onCall, proxy: this.#keyStores.proxyFor(route) })
  }

  /** Opens the addresses that are new, or none of them. */
  async #listen(setups: ListenerSetup[]): Promise<Map<string, ListeningServer>> {
    const listeners = new Map<string, ListeningServer>()
    try {
      for (const [index, setup] of setups.entries()) {
        const key = keyOf(setup.config, index)
        const running = this.#listeners.get(key)
        if (running && (running.scheme === 'https') !== !!setup.certificates) {
          throw new Error(`turning TLS on or off at ${formatAddress(setup.config)} needs a restart`)
        }
        const listener = running ?? new ListeningServer(setup, this.#census)
        if (!running) await listener.listen()
        listeners.set(key, listener)
      }
      return listeners
    } catch (error) {
      for (const [key, listener] of listeners) if (!this.#listeners.has(key)) await listener.close(0)
      throw error
    }
  }
}

/** Several listeners may ask for port 0. */
const keyOf = (listener: ListenerConfig, index: number) => `${formatAddress(listener)} ${listener.port ? '' : index}`
