// What a serving process counts. It is on every request's path, so it only adds to plain numbers.
import type { PolicyEvent } from '../../engine/events.ts'
import { type CallCounts, countCall, DURATION_BOUNDS_MS, entryOf, noCalls } from '../../telemetry/counts.ts'
import type { Access } from '../server/handler.ts'

export interface ServerCounts {
  attempts: number
  /** Transient failures, and other 5xx answers. */
  failures: number
}

export interface UpstreamCounts extends CallCounts {
  /** Calls in each bucket of `DURATION_BOUNDS_MS`, and then those that took longer. */
  durations: number[]
  /** The time that the calls in each bucket took, added up. */
  durationSumsMs: number[]
  breakerOpenings: number
  servers: Map<string, ServerCounts>
}

export interface RouteCounts {
  /** By the first digit of the status; 0 if no response began. */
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
export const emptyServer = (): ServerCounts => ({ attempts: 0, failures: 0 })
export const emptyRoute = (): RouteCounts => ({ statuses: [0, 0, 0, 0, 0, 0], broken: 0 })

const emptyBuckets = () => [0, ...DURATION_BOUNDS_MS.map(() => 0)]

export const emptyUpstream = (): UpstreamCounts => ({
  ...noCalls(),
  durations: emptyBuckets(),
  durationSumsMs: emptyBuckets(),
  breakerOpenings: 0,
  servers: new Map(),
})

export function countEvent(tally: Tally, event: PolicyEvent): void {
  const counts = entryOf(tally.upstreams, event.name, emptyUpstream)
  if (event.type === 'breaker' && event.state === 'open' && !event.replica) counts.breakerOpenings++
  if (event.type !== 'call') return
  countCall(counts, event)
  let bucket = 0
  while (event.durationMs > (DURATION_BOUNDS_MS[bucket] ?? Infinity)) bucket++
  ;(counts.durations[bucket] as number)++
  ;(counts.durationSumsMs[bucket] as number) += event.durationMs
  for (const { replica, failure, status = 0 } of event.history) {
    const server = entryOf(counts.servers, replica as string, emptyServer)
    server.attempts++
    if (failure || status >= 500) server.failures++
  }
}

export function countAccess(tally: Tally, { route = '', status, complete }: Access): void {
  const counts = entryOf(tally.routes, route, emptyRoute)
  // RFC 9110 has a client treat a status past 599 as a 5xx.
  ;(counts.statuses[Math.min(5, Math.floor(status / 100))] as number)++
  if (status > 0 && !complete) counts.broken++
}
