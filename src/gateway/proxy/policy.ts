// What a configuration means to the engine. It does no I/O, so that `check` and the simulator can use it too.
import type { Route, RoutePolicy, UpstreamConfig } from '../../config/types.ts'
import { type PolicyOptions, resolveOptions, type Settings } from '../../engine/options.ts'
import type { Meaning } from '../../engine/work.ts'
import { classifyError } from '../../failures/classify-error.ts'
import { statusFailure } from '../../failures/classify-status.ts'
import { meaningOfStatus } from '../../failures/judge.ts'
import type { HeaderReader } from '../../failures/retry-after.ts'
import { requestSafety } from '../../http/outgoing.ts'
import { AdaptiveLimit } from '../../limits/adaptive/adaptive-limit.ts'
import type { Limit } from '../../limits/limit.ts'
import type { Safety } from '../../scope/verdict.ts'

export type Surroundings = Pick<PolicyOptions, 'onEvent' | 'clock' | 'random'>

const CONNECT_TIMEOUT_MS = 2000

/** For the upstream's `Dependency`. Each of several `workers` gets its share of `concurrency`. */
export function upstreamSettings(
  name: string,
  upstream: UpstreamConfig,
  around: Surroundings = {},
  workers = 1,
): Settings {
  const { budget, breaker } = upstream
  const concurrency = upstream.concurrency && Math.ceil(upstream.concurrency / workers)
  return resolveOptions({ ...around, name, budget, breaker, concurrency })
}

export const adapts = ({ concurrency = Infinity, adaptive }: UpstreamConfig): boolean =>
  concurrency === Infinity && adaptive !== false

/** For the upstream's `Dependency` too. */
export const upstreamLimit = (settings: Settings, upstream: UpstreamConfig): number | Limit =>
  adapts(upstream) ? new AdaptiveLimit() : settings.concurrency

/** For each of the route's calls. */
export function routeSettings(route: Route, around: Surroundings = {}): Settings {
  const { upstream: name, deadlineMs, attempts, attemptTimeoutMs, backoff, layer } = route
  return resolveOptions({ ...around, name, deadlineMs, attempts, attemptTimeoutMs, backoff, layer })
}

export const connectTimeoutMs = (upstream: UpstreamConfig, replicas: number): number =>
  upstream.connectTimeoutMs ?? (replicas > 1 ? CONNECT_TIMEOUT_MS : Infinity)

/** A key counts only where the operator says that the service honours it. */
export const routeSafety = (route: RoutePolicy, method: string, hasKey: boolean): Safety =>
  requestSafety(method, hasKey && route.idempotency === 'upstream', route.idempotent)

/** What an upstream's answer means on this route. */
export const meaningOnRoute = (route: RoutePolicy, status: number, header: HeaderReader, safety: Safety): Meaning =>
  underRetryOn(route, meaningOfStatus(status, header, safety === 'keyed'), header)

export function underRetryOn({ retryOn }: RoutePolicy, usual: Meaning, header: HeaderReader): Meaning {
  const { status = 0 } = usual
  if (!retryOn || status < 400 || usual.failure?.kind === 'running') return usual
  if (!retryOn.includes(status)) return { status, fault: usual.fault }
  // A 404 may be worth asking another server about, but says nothing against this one.
  return { status, failure: usual.failure ?? statusFailure(status, header, status < 500 ? 'conflict' : 'error') }
}

export const isTimeout = (error: unknown) => classifyError(error)?.kind === 'timeout'

/** Whether the route tries again after this error, or after an attempt that ran out of time. */
export function isRetried({ retryOn }: RoutePolicy, error: Error | 'timeout'): boolean {
  if (!retryOn) return error === 'timeout' || !!classifyError(error)
  return retryOn.includes(error === 'timeout' || isTimeout(error) ? 'timeout' : 'error')
}
