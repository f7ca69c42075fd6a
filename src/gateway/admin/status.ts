import type { CallCounts } from '../../telemetry/counts.ts'
import { type Diagnosis, diagnose } from './diagnosis.ts'
import type { ServerState, UpstreamState } from './figures.ts'
import type { Ledger, Point } from './ledger.ts'
import { type Rates, ratesOf, ratio } from './rates.ts'
import { emptyServer, emptyUpstream } from './tally.ts'

export interface ServerStatus extends ServerState {
  readonly attemptsPerSecond: number
  /** The share of its recent attempts that failed. */
  readonly failed: number | null
}

export interface UpstreamStatus extends Omit<UpstreamState, 'servers'>, Diagnosis {
  /** The last ten seconds. */
  readonly recent: Rates
  /** Since the start. */
  readonly total: CallCounts
  readonly servers: ServerStatus[]
  readonly history?: Point[]
}

/** What the gateway's command knows, and its workers do not. */
export interface Lifecycle {
  /** From the first signal to stop. */
  draining: boolean
  /** Why the last reload failed, if it did. */
  reloadError?: string
  /** Those in use, with the end of each in milliseconds since 1970. */
  certificates: readonly { readonly file: string; readonly expiresAt: number }[]
}

export interface Overview extends Readonly<Lifecycle> {
  readonly urls: readonly string[]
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

const WAITS_SECONDS = 2

/** With `since`, each upstream has its points from after that time. */
export function statusOf(ledger: Ledger, overview: Overview, since?: number): Status {
  const { workers, connections } = ledger.state
  const upstreams = [...ledger.state.upstreams.values()].map((state): UpstreamStatus => {
    const { counts, seconds } = ledger.recent(state.name)
    const recent = ratesOf(counts, seconds)
    const servers = [...state.servers.values()].map((server) => {
      const { attempts, ended, failures } = counts.servers.get(server.name) ?? emptyServer()
      return { ...server, attemptsPerSecond: ratio(attempts, seconds) ?? 0, failed: ratio(failures, ended) }
    })
    const { calls, attempts, retries, results, reasons, unknownWrites } =
      ledger.total.upstreams.get(state.name) ?? emptyUpstream()
    const total = { calls, attempts, retries, results, reasons, unknownWrites }
    const points = ledger.history.get(state.name)
    const history = since === undefined ? undefined : points?.filter(({ at }) => at > since)
    const isOpen = servers.some(({ openIn }) => openIn > 0) || state.openIn > 0
    const known = [...((isOpen && points) || []), recent].findLast(({ causes }) => Object.keys(causes).length > 0)
    const waits = ledger.recent(state.name, WAITS_SECONDS).counts
    const diagnosis = diagnose({ state, recent, waits, causes: known?.causes ?? {}, workers })
    return { ...state, ...diagnosis, recent, total, servers, history }
  })
  return { at: Date.now(), startedAt: ledger.startedAt, ...overview, workers, connections, upstreams }
}
