import { readFileSync } from 'node:fs'
import { isIP } from 'node:net'
import { setTimeout as delay } from 'node:timers/promises'
import { type ConnectionOptions, createSecureContext } from 'node:tls'
import { isDeepStrictEqual } from 'node:util'
import type { UpstreamConfig, UpstreamTls } from '../../config/types.ts'
import { Balancer } from '../../engine/balancer.ts'
import { Dependency, type Snapshot } from '../../engine/dependency.ts'
import type { Settings } from '../../engine/options.ts'
import { adapts, connectTimeoutMs, upstreamLimit } from '../proxy/policy.ts'
import { compileAffinity } from './affinity.ts'
import { type Dialling, Endpoint, hostnameOf } from './endpoint.ts'
import { HealthChecks } from './health.ts'
import { healthPlanOf } from './probes.ts'

/** Gives every address of a name. */
export type Resolver = (hostname: string) => Promise<string[]>

export interface UpstreamSnapshot extends Snapshot {
  readonly replicas: { name: string; breaker: Snapshot['breaker']; pending: number; weight: number; backup: boolean }[]
}

/** All of an upstream that can be wrong, worked out before anything is changed. */
export interface UpstreamSetup {
  readonly config: UpstreamConfig
  readonly settings: Settings
  readonly tls: ConnectionOptions
}

/** A slow resolver or health check holds up a start or a reload no longer than this. Meanwhile, connections look the name up. */
const FIRST_LOOKUP_MS = 2000

export function readUpstreamTls({ verify, servername, ...files }: UpstreamTls): ConnectionOptions {
  const pems = Object.entries(files).map(([field, file]) => [field, file && readFileSync(file)])
  const secureContext = pems.length > 0 ? createSecureContext(Object.fromEntries(pems)) : undefined
  return { rejectUnauthorized: verify, secureContext, ...(servername && { servername }) }
}

/** An upstream's servers and what is known of their health. It lasts through reloads. */
export class Upstream implements Dialling {
  dependency: Dependency
  affinityOf: ReturnType<typeof compileAffinity> | undefined
  #setup: UpstreamSetup
  readonly #resolve: Resolver
  readonly #replicas = new Balancer<Endpoint>([])
  #endpoints = new Map<string, Endpoint>()
  readonly #addresses = new Map<string, string[]>()
  readonly #resolving = new Set<string>()
  #refresh: NodeJS.Timeout | undefined
  #checks: HealthChecks<Endpoint> | undefined

  constructor(setup: UpstreamSetup, resolve: Resolver) {
    this.#setup = setup
    this.#resolve = resolve
    this.dependency = new Dependency(setup.settings, this.#replicas, upstreamLimit(setup.settings, setup.config))
    this.#arrange()
  }

  get protocol(): UpstreamConfig['protocol'] {
    return this.#setup.config.protocol
  }

  get tls(): ConnectionOptions {
    return this.#setup.tls
  }

  get connectTimeoutMs(): number {
    return connectTimeoutMs(this.#setup.config, this.#replicas.members.length)
  }

  get keepAliveMs(): number {
    return this.#setup.config.keepAliveMs
  }

  /** Takes effect at once. The promise is for the first look-up of its names, and the first health checks. */
  configure(setup: UpstreamSetup): Promise<unknown> {
    const { config, settings } = setup
    const { config: old, settings: oldSettings } = this.#setup
    this.#setup = setup
    this.affinityOf = config.hash === undefined ? undefined : compileAffinity(config.hash)
    if (
      !isDeepStrictEqual(
        [old.budget, old.breaker, oldSettings.onEvent, adapts(old)],
        [config.budget, config.breaker, settings.onEvent, adapts(config)],
      )
    ) {
      this.dependency = new Dependency(settings, this.#replicas, upstreamLimit(settings, config))
      if (!settings.breaker) for (const endpoint of this.#endpoints.values()) endpoint.breaker = undefined
    }
    // Certificate files may have changed under the same names.
    if (setup.tls.secureContext || !isDeepStrictEqual([old.tls, old.protocol], [config.tls, config.protocol]))
      this.#disconnect()
    this.#arrange()
    if (!adapts(config)) this.dependency.queue.resize(settings.concurrency, settings.clock.now())

    this.#checks?.stop()
    this.#checks = new HealthChecks(this.#replicas, this.dependency, healthPlanOf(config))
    clearInterval(this.#refresh)
    const names = new Set(config.servers.flatMap(({ url }) => hostnameOf(url) ?? []).filter((name) => !isIP(name)))
    const lookUp = () => Promise.all([...names].map((name) => this.#lookUp(name)))
    if (names.size > 0) this.#refresh = setInterval(lookUp, config.dnsRefreshMs).unref()
    return Promise.race([lookUp().then(() => this.#checks?.run()), delay(FIRST_LOOKUP_MS, undefined, { ref: false })])
  }

  snapshot(): UpstreamSnapshot {
    const replicas = this.#replicas.members.map(({ name, isOut, pending, weight, backup }) => {
      const state = isOut ? 'open' : this.dependency.breaker ? 'closed' : 'off'
      return { name, breaker: state, pending, weight, backup } as const
    })
    return { ...this.dependency.snapshot(), replicas }
  }

  close(): void {
    this.#checks?.stop()
    this.#checks = undefined
    clearInterval(this.#refresh)
    this.#disconnect()
  }

  #disconnect(): void {
    for (const endpoint of this.#endpoints.values()) endpoint.disconnect()
  }

  /** A look-up that fails leaves the last addresses in use. */
  async #lookUp(name: string): Promise<void> {
    if (this.#resolving.has(name)) return
    this.#resolving.add(name)
    const addresses = await this.#resolve(name).catch(() => [])
    this.#resolving.delete(name)
    if (addresses.length === 0) return
    this.#addresses.set(name, [...new Set(addresses)])
    this.#arrange()
  }

  /** One replica for each address of each server, keeping those that were there before. */
  #arrange(): void {
    const endpoints = new Map<string, Endpoint>()
    for (const { url, weight, backup } of this.#setup.config.servers) {
      for (const address of this.#addresses.get(hostnameOf(url) ?? '') ?? [undefined]) {
        const key = `${url} ${address} ${backup}`
        const endpoint = endpoints.get(key) ?? this.#endpoints.get(key) ?? new Endpoint(url, address, this)
        endpoint.weight = weight + (endpoints.get(key)?.weight ?? 0)
        endpoint.backup = backup
        endpoints.set(key, endpoint)
      }
    }
    for (const [key, endpoint] of this.#endpoints) if (!endpoints.has(key)) endpoint.disconnect()
    const { config, settings } = this.#setup
    const isServing = [...endpoints.values()].some(({ lastSentAt }) => lastSentAt > -Infinity)
    for (const [key, endpoint] of endpoints) {
      if (this.#endpoints.has(key)) continue
      if (config.health) endpoint.isReady = false
      if (isServing) endpoint.warmUp(Infinity, settings.clock.now())
    }
    this.#endpoints = endpoints
    this.#replicas.members = [...endpoints.values()]
  }
}
