import { basename } from 'node:path'
import { fail } from '../../config/error.ts'
import { loadConfig, parseConfig } from '../../config/load.ts'
import type { GatewayConfig, Route, UpstreamConfig } from '../../config/types.ts'
import { suggest } from '../../config/validate.ts'

/** One route of a gateway, which a strategy puts before one service. */
export interface GatewaySpec {
  readonly service: string
  readonly route: Route
  /** The service's replicas take the weights and roles of its servers, in order. */
  readonly upstream: UpstreamConfig
  /** Whether it believes a caller that says it retries. */
  readonly trustsCallers: boolean
  /** Copies of the gateway, and the processes of each. Every process has limits of its own. */
  readonly instances: number
  readonly workers: number
  /** The file and route that it came from. */
  readonly origin?: string
}

type Unplaced = Omit<GatewaySpec, 'service'>

/** Takes one route of a real configuration. Throws a `ConfigError` if `routeName` does not settle which. */
export function readGateway(file: string, routeName: string | undefined): Unplaced {
  const config = loadConfig(file)
  const proxied = config.routes.filter(({ upstream }) => upstream !== undefined)
  const names = proxied.map(({ name }) => name)
  const route = proxied.find(({ name }) => routeName === undefined || name === routeName)
  if (proxied.length === 0) fail({ file }, 'no route leads to an upstream')
  if (!route) fail({ file }, `no route is named "${routeName}"; ${suggest(routeName ?? '', names)}`)
  if (routeName === undefined && names.length > 1) {
    fail({ file }, `it has several routes; choose one with --route, or route: in a scenario: ${names.join(', ')}`)
  }
  return { ...take(config, route), origin: `${basename(file)}, route ${route.name}` }
}

export function defaultGateway(): Unplaced {
  // Nothing is ever sent to this address.
  const upstreams = { service: { servers: 'http://service.invalid' } }
  const config = parseConfig({ upstreams, routes: [{ path: '/', upstream: 'service' }] })
  return take(config, config.routes[0] as Route)
}

const take = ({ upstreams, trustedProxies, workers }: GatewayConfig, route: Route): Unplaced => ({
  route,
  instances: 1,
  workers,
  upstream: upstreams[route.upstream as string] as UpstreamConfig,
  trustsCallers: trustedProxies.length > 0,
})
