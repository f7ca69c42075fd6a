// What a serving process counts. It is on every request's path, so it only adds to plain numbers.
import type { CallReport } from '../../engine/events.ts'
import { httpStatusOf } from '../../failures/grpc-status.ts'
import {
  type CallCounts,
  countCauses,
  countEnding,
  DURATION_BOUNDS_MS,
  entryOf,
  noCalls,
} from '../../telemetry/counts.ts'
import { SLOW_CLIENT } from '../problem.ts'
import type { Access } from '../server/handler.ts'
import type { WaitCounts } from './waiting.ts'

export interface ServerCounts {
  attempts: number
  /** Attempts whose call has ended. */
  ended: number
  /** Those of them that failed transiently, or got another 5xx. */
  failures: number
}

/** `calls` counts those that have ended. `attempts` and `retries` are counted as they are sent. */
export interface UpstreamCounts extends CallCounts, WaitCounts {
  started: number
  /** Calls that got a good answer, whose body the upstream then broke off. */
  cut: number
  /** Failed attempts, by status or error code. */
  causes: Map<string, number>
  /** Calls in each bucket of `DURATION_BOUNDS_MS`, and then those that took longer. */
  durations: number[]
  /** The time that the calls in each bucket took, added up. */
  durationSumsMs: number[]
  breakerOpenings: number
  servers: Map<string, ServerCounts>
}

/** By the status's first digit, and then 429. */
export const STATUS_LABELS = ['none', '1xx', '2xx', '3xx', '4xx', '5xx', '429']

export interface RouteCounts {
  /** One for each of `STATUS_LABELS`. */
  statuses: number[]
  /** Responses that began and did not end. */
  broken: number
}

export interface Tally {
  upstreams: Map<string, UpstreamCounts>
  /** Requests that matched no route are under the empty name. */
  routes: Map<string, RouteCounts>
  cpuSeconds: number
  droppedLogLines: number
}

export const emptyTally = (): Tally => ({ upstreams: new Map(), routes: new Map(), cpuSeconds: 0, droppedLogLines: 0 })
export const emptyServer = (): ServerCounts => ({ attempts: 0, ended: 0, failures: 0 })
export const emptyRoute = (): RouteCounts => ({ statuses: STATUS_LABELS.map(() => 0), broken: 0 })

const emptyBuckets = () => [0, ...DURATION_BOUNDS_MS.map(() => 0)]

export const emptyUpstream = (): UpstreamCounts => ({
  ...noCalls(),
  started: 0,
  slow: 0,
  prompt: 0,
  cut: 0,
  causes: new Map(),
  durations: emptyBuckets(),
  durationSumsMs: emptyBuckets(),
  breakerOpenings: 0,
  servers: new Map(),
})

export const countsOf = (tally: Tally, upstream: string) => entryOf(tally.upstreams, upstream, emptyUpstream)

export function countAttempt(counts: UpstreamCounts, server: string, isRetry: boolean): void {
  counts.attempts++
  if (isRetry) counts.retries++
  entryOf(counts.servers, server, emptyServer).attempts++
}

export function countEnd(counts: UpstreamCounts, call: CallReport): void {
  countEnding(counts, call)
  countCauses(counts.causes, call)
  let bucket = 0
  while (call.durationMs > (DURATION_BOUNDS_MS[bucket] ?? Infinity)) bucket++
  ;(counts.durations[bucket] as number)++
  ;(counts.durationSumsMs[bucket] as number) += call.durationMs
  for (const { replica, failure, status = 0 } of call.history) {
    const server = entryOf(counts.servers, replica as string, emptyServer)
    server.ended++
    if (failure || status >= 500) server.failures++
  }
}

export function countAccess(tally: Tally, access: Access): void {
  const { route = '', upstream, replica, status, grpcStatus, bytes, complete, error } = access
  const meant = grpcStatus ? httpStatusOf(grpcStatus) : status
  const counts = entryOf(tally.routes, route, emptyRoute)
  // RFC 9110 has a client treat a status past 599 as a 5xx.
  const place = meant === 429 ? STATUS_LABELS.length - 1 : Math.min(5, Math.floor(meant / 100))
  ;(counts.statuses[place] as number)++
  if (upstream && replica && complete && grpcStatus && meant >= 500 && meant !== 504 && bytes > 0) {
    // Its call was counted as a success when the first message came. Many a good stream runs until its deadline.
    countsOf(tally, upstream).cut++
    entryOf(countsOf(tally, upstream).servers, replica, emptyServer).failures++
  }
  if (status === 0 || complete) return
  counts.broken++
  // A client that leaves gives no error, and a 5xx has been counted as a failure already.
  if (upstream && error && error !== SLOW_CLIENT.error && status < 500) countsOf(tally, upstream).cut++
}
