// What a configuration means to the engine. It does no I/O, so that `check` and the simulator can use it too.
import type { Route, RoutePolicy, UpstreamConfig } from '../../config/types.ts'
import type { Attempt } from '../../engine/attempt.ts'
import type { Call } from '../../engine/call.ts'
import type { Failure } from '../../engine/failure.ts'
import { type PolicyOptions, resolveOptions, type Settings } from '../../engine/options.ts'
import type { Safety } from '../../engine/work.ts'
import { classifyError } from '../../failures/classify-error.ts'
import { classifyStatus, statusFailure } from '../../failures/classify-status.ts'
import type { HeaderReader } from '../../failures/retry-after.ts'
import { doNotRetry, withdrawInvitation } from '../../http/advice.ts'
import { requestSafety } from '../../http/outgoing.ts'
import { AdaptiveQueue } from '../../limits/adaptive/adaptive-queue.ts'
import { Queue } from '../../limits/queue.ts'
import type { Scope } from '../../scope/scope.ts'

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

/** For the upstream's `Dependency` too. */
export const queueKind = ({ concurrency = Infinity, adaptive }: UpstreamConfig): typeof Queue =>
  concurrency === Infinity && adaptive !== false ? AdaptiveQueue : Queue

/** For each of the route's calls. */
export function routeSettings(route: Route, around: Surroundings = {}): Settings {
  const { upstream: name, deadlineMs, attempts, attemptTimeoutMs, backoff, layer } = route
  // Any error counts against its server, even one that `isRetried` rules out.
  const retryOn = () => true
  return resolveOptions({ ...around, name, deadlineMs, attempts, attemptTimeoutMs, backoff, layer, retryOn })
}

export const connectTimeoutMs = (upstream: UpstreamConfig, replicas: number): number =>
  upstream.connectTimeoutMs ?? (replicas > 1 ? CONNECT_TIMEOUT_MS : Infinity)

/** A key counts only where the operator says that the service honours it. */
export const routeSafety = (route: RoutePolicy, method: string, hasKey: boolean): Safety =>
  requestSafety(method, hasKey && route.idempotency === 'upstream', route.idempotent)

/** The transient failure that an upstream's answer stands for on this route, if any. */
export function answerFailure(route: RoutePolicy, status: number, header: HeaderReader, safety: Safety) {
  const usual = classifyStatus(status, header, safety === 'keyed')
  if (!route.retryOn || usual?.kind === 'running') return usual
  if (!route.retryOn.includes(status)) return undefined
  // A 404 may be worth asking another server about, but says nothing against this one.
  return usual ?? (statusFailure(status, header, status < 500 ? 'conflict' : 'error') satisfies Failure)
}

export const isTimeout = (error: unknown) => classifyError(error)?.kind === 'timeout'

/** Whether the route tries again after this error, or after an attempt that ran out of time. */
export function isRetried({ retryOn }: RoutePolicy, error: Error | 'timeout'): boolean {
  if (!retryOn) return error === 'timeout' || !!classifyError(error)
  return retryOn.includes(error === 'timeout' || isTimeout(error) ? 'timeout' : 'error')
}

/**
 * How long an attempt that was given up keeps its slot, unless the upstream answers sooner. A caller that leaves, or
 * allows little time, must not get more work into the upstream than `concurrency` allows.
 */
export function slotHeldMs<T>({ call, startedAt }: Attempt<T>, route: Pick<Route, 'idleMs'>, now: number): number {
  if (call.dependency.queue.limit === Infinity) return 0
  return Math.min(call.deadline - now, startedAt + call.settings.attemptTimeoutMs - now, route.idleMs)
}

/** Takes over the slot of a call that is giving up its attempt. Returns what frees it, once the work really ends. */
export function keepSlot<T>(call: Call<T>): () => void {
  const { permit } = call
  call.permit = undefined
  return () => permit?.release(call.settings.clock.now())
}

/** Headers that tell the layers above to leave a failed call alone, if they should. `caller` is the call's parent. */
export function retryAdvice<T>(caller: Scope, call: Call<T>, hasKey: boolean, status: number, header: HeaderReader) {
  // A caller with a key, or one that says it retries, knows that it can repeat what the gateway could not.
  const callerRepeats = call.reason === 'unsafe' && (hasKey || !!caller.failFast)
  if (status < 500 || !caller.retriedBelow || callerRepeats) return undefined
  return { ...withdrawInvitation(header), ...doNotRetry(caller) }
}
