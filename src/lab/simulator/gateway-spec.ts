import { basename } from 'node:path'
import { fail } from '../../config/error.ts'
import { loadConfig } from '../../config/load.ts'
import type { Route, Server, Upstream } from '../../config/types.ts'
import { suggest } from '../../config/validate.ts'
import type { PolicyOptions } from '../../core/options.ts'

/** A gateway that a strategy puts before one service. */
export interface GatewaySpec {
  readonly service: string
  readonly policy: PolicyOptions
  /** The service's replicas take these weights and roles, in order. */
  readonly servers?: readonly Server[]
  readonly route?: Route
  /** Which file and route it came from. */
  readonly origin?: string
}

/** Takes one route of a real configuration. Throws if `routeName` does not settle which. */
export function readGateway(file: string, routeName: string | undefined): Omit<GatewaySpec, 'service'> {
  const { routes, upstreams } = loadConfig(file)
  const proxied = routes.filter(({ upstream }) => upstream !== undefined)
  const names = proxied.map(({ name }) => name)
  const [route, ...others] = proxied.filter(({ name }) => routeName === undefined || name === routeName)
  if (proxied.length === 0) fail({ file }, `it has no route to an upstream`)
  if (!route) fail({ file }, `it has no route named "${routeName}"; ${suggest(routeName ?? '', names)}`)
  if (others.length > 0) fail({ file }, `it has several routes; choose a route by name: ${names.join(', ')}`)
  const { servers, concurrency, budget, breaker } = upstreams[route.upstream as string] as Upstream
  const { deadlineMs, attempts, attemptTimeoutMs, backoff, layer } = route
  const policy = { concurrency, budget, breaker, deadlineMs, attempts, attemptTimeoutMs, backoff, layer }
  return { policy, servers, route, origin: `${basename(file)}, route ${route.name}` }
}
