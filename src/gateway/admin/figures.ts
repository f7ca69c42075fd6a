import { entryOf } from '../../telemetry/counts.ts'
import type { GatewaySnapshot } from '../gateway.ts'
import type { Tally } from './tally.ts'
import { LEAST_SLOW_MS } from './waiting.ts'

/** What one process tells of itself. It is plain data, since it may come from a worker. */
export interface Figures extends GatewaySnapshot {
  /** Counted since it was last asked. */
  readonly tally: Tally
  /** For each upstream that has had a call. */
  readonly slowness: ReadonlyMap<string, Slowness>
  readonly memoryBytes: number
}

export interface Slowness {
  /** A call is slow once it has waited this long. */
  slowMs: number
  /** Slow calls that still wait. */
  stuck: number
}

/** Each worker has breakers of its own. */
export interface BreakerState {
  /** `open` if it is in any worker. */
  breaker: 'open' | 'closed' | 'off'
  /** The number of workers in which it is open. */
  openIn: number
}

export interface ServerState extends BreakerState {
  readonly name: string
  readonly weight: number
  readonly backup: boolean
  active: number
}

export interface UpstreamState extends BreakerState, Slowness {
  readonly name: string
  /** Retries that could be paid for now; `null` if the budget is off. */
  budget: number | null
  active: number
  waiting: number
  readonly servers: Map<string, ServerState>
}

/** The present state of all processes that answered, added up. */
export interface State {
  workers: number
  connections: number
  replayBytes: number
  memoryBytes: number
  readonly upstreams: Map<string, UpstreamState>
}

export function stateOf(processes: readonly Figures[]): State {
  const state: State = { workers: 0, connections: 0, replayBytes: 0, memoryBytes: 0, upstreams: new Map() }
  for (const { connections, replayBytes, memoryBytes, upstreams, slowness } of processes) {
    state.workers++
    state.connections += connections
    state.replayBytes += replayBytes
    state.memoryBytes += memoryBytes
    for (const { name, breaker, budget, active, waiting, replicas } of upstreams) {
      const upstream = entryOf(state.upstreams, name, (): UpstreamState => {
        return {
          name,
          breaker,
          openIn: 0,
          budget: null,
          active: 0,
          waiting: 0,
          stuck: 0,
          slowMs: 0,
          servers: new Map(),
        }
      })
      addBreaker(upstream, breaker)
      if (budget !== undefined) upstream.budget = (upstream.budget ?? 0) + Math.floor(budget)
      upstream.active += active
      upstream.waiting += waiting
      upstream.stuck += slowness.get(name)?.stuck ?? 0
      upstream.slowMs = Math.max(upstream.slowMs, slowness.get(name)?.slowMs ?? LEAST_SLOW_MS)
      for (const { pending, ...replica } of replicas) {
        const server = entryOf(upstream.servers, replica.name, () => ({ ...replica, openIn: 0, active: 0 }))
        addBreaker(server, replica.breaker)
        server.active += pending
      }
    }
  }
  return state
}

function addBreaker(sum: BreakerState, breaker: BreakerState['breaker']): void {
  if (breaker !== 'open') return
  sum.breaker = breaker
  sum.openIn++
}
