import type { CallCounts } from '../../telemetry/counts.ts'
import type { ServerState, UpstreamState } from './figures.ts'
import type { Ledger, Point } from './ledger.ts'
import { type Rates, ratesOf, ratio } from './rates.ts'
import { emptyServer, emptyUpstream } from './tally.ts'

export type Condition = 'down' | 'degraded' | 'healthy' | 'idle'

export interface ServerStatus extends ServerState {
  readonly attemptsPerSecond: number
  /** The share of its recent attempts that failed. */
  readonly failed: number | null
}

export interface UpstreamStatus extends Omit<UpstreamState, 'servers'> {
  readonly health: Condition
  /** What is wrong, the worst first. */
  readonly findings: string[]
  /** The last ten seconds. */
  readonly recent: Rates
  /** Since the start. */
  readonly total: CallCounts
  readonly servers: ServerStatus[]
  readonly history?: Point[]
}

export interface Overview {
  readonly urls: readonly string[]
  readonly draining: boolean
  readonly workersConfigured: number
}

export interface Status extends Overview {
  readonly at: number
  readonly startedAt: number
  /** Serving processes that answered. */
  readonly workers: number
  readonly connections: number
  readonly upstreams: UpstreamStatus[]
}

/** The alert rules have the same limit. A budget allows about 1.1. */
export const HIGH_AMPLIFICATION = 1.25
export const DEGRADED_SUCCESS = 0.99
export const DOWN_SUCCESS = 0.5
/** An upstream that hangs has no failures to show, if its clients give up before the deadline. */
const MANY_CANCELLED = 0.1

/** With `since`, each upstream has its points from after that time. */
export function statusOf(ledger: Ledger, overview: Overview, since?: number): Status {
  const { workers, connections } = ledger.state
  const upstreams = [...ledger.state.upstreams.values()].map((state): UpstreamStatus => {
    const { counts, seconds } = ledger.recent(state.name)
    const recent = ratesOf(counts, seconds)
    const servers = [...state.servers.values()].map((server) => {
      const { attempts, failures } = counts.servers.get(server.name) ?? emptyServer()
      return { ...server, attemptsPerSecond: ratio(attempts, seconds) ?? 0, failed: ratio(failures, attempts) }
    })
    const { calls, attempts, retries, results, reasons, unknownWrites } =
      ledger.total.upstreams.get(state.name) ?? emptyUpstream()
    const total = { calls, attempts, retries, results, reasons, unknownWrites }
    const history = since === undefined ? undefined : ledger.history.get(state.name)?.filter(({ at }) => at > since)
    return { ...state, ...diagnose(state, recent, workers), recent, total, servers, history }
  })
  return { at: Date.now(), startedAt: ledger.startedAt, ...overview, workers, connections, upstreams }
}

function diagnose(state: UpstreamState, recent: Rates, workers: number): { health: Condition; findings: string[] } {
  const { amplification, gaveUp, unknownWrites, callsPerSecond } = recent
  const success = recent.success ?? 1
  const cancelled = recent.cancelled ?? 0
  const ejected = [...state.servers.values()].filter(({ openIn }) => openIn > 0).length
  const isAmplified = callsPerSecond >= 1 && (amplification ?? 0) > HIGH_AMPLIFICATION
  const findings = [
    state.openIn > 0 && `breaker open${state.openIn < workers ? ` in ${state.openIn} of ${workers} workers` : ''}`,
    success < DEGRADED_SUCCESS && `${Math.round((1 - success) * 100)}% of calls failed`,
    cancelled > MANY_CANCELLED && `${Math.round(cancelled * 100)}% of clients left before an answer`,
    unknownWrites > 0 && `${unknownWrites} ${unknownWrites === 1 ? 'write' : 'writes'} with an unknown outcome`,
    ejected > 0 && state.servers.size > 1 && `${ejected} of ${state.servers.size} servers out`,
    gaveUp.budget && 'retry budget ran out',
    gaveUp.overloaded && 'shedding calls',
    isAmplified && `${amplification?.toFixed(2)} attempts a call`,
  ].filter((finding) => typeof finding === 'string')
  if (state.openIn === workers || success < DOWN_SUCCESS) return { health: 'down', findings }
  if (findings.length > 0) return { health: 'degraded', findings }
  return { health: callsPerSecond > 0 || state.active > 0 ? 'healthy' : 'idle', findings }
}
