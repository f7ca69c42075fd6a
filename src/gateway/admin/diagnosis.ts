// When an upstream is in trouble, and in what words. Each finding has an alert in prometheus/alerts.yml.
import { counted } from '../../telemetry/summary.ts'
import type { UpstreamState } from './figures.ts'
import type { Rates } from './rates.ts'
import type { WaitCounts } from './waiting.ts'

export type UpstreamHealth = 'down' | 'degraded' | 'healthy' | 'idle'

export interface Diagnosis {
  readonly health: UpstreamHealth
  /** What is wrong, the worst first, and then its cause. */
  readonly findings: string[]
}

export interface Symptoms {
  readonly state: UpstreamState
  /** Over the last ten seconds. */
  readonly recent: Rates
  /** Over the last two or three, so that a hang is named before ten seconds of success have faded. */
  readonly waits: WaitCounts
  /** The latest that are known, since an open breaker lets few attempts through. */
  readonly causes: Rates['causes']
  readonly workers: number
}

/** A budget allows about 1.1. */
export const HIGH_AMPLIFICATION = 1.25
export const DEGRADED_SUCCESS = 0.99
export const DOWN_SUCCESS = 0.5
/** An upstream that hangs has no failures to show, if its clients give up before the deadline. */
const MANY_CANCELLED = 0.1
const CAUSES_NAMED = 3

export const CAUSE_MEANINGS: Record<string, string> = {
  timeout: 'no answer in time',
  ECONNREFUSED: 'connection refused',
  ECONNRESET: 'connection reset',
  UND_ERR_SOCKET: 'connection closed',
  ETIMEDOUT: 'cannot connect in time',
  ENOTFOUND: 'name not found',
}

const percent = (share: number) => `${Math.round(share * 100)}%`

export function diagnose(symptoms: Symptoms): Diagnosis {
  const { state, recent, causes, workers } = symptoms
  const { amplification, gaveUp, unknownWrites, callsPerSecond, cut } = recent
  const success = recent.success ?? 1
  const cancelled = recent.cancelled ?? 0
  const ejected = [...state.servers.values()].filter(({ openIn }) => openIn > 0).length
  const isAmplified = callsPerSecond >= 1 && (amplification ?? 0) > HIGH_AMPLIFICATION
  const findings = [
    state.openIn > 0 && `breaker open${state.openIn < workers ? ` in ${state.openIn} of ${workers} workers` : ''}`,
    success < DEGRADED_SUCCESS && `${percent(1 - success)} of calls failed`,
    success < DEGRADED_SUCCESS && cut > 0 && `${counted(cut, 'response')} cut short`,
    slowness(symptoms),
    cancelled > MANY_CANCELLED && `${percent(cancelled)} of clients left before an answer`,
    unknownWrites > 0 && `${counted(unknownWrites, 'write')} with an unknown outcome`,
    ejected > 0 && state.servers.size > 1 && `${ejected} of ${state.servers.size} servers out`,
    gaveUp.budget && 'retry budget ran out',
    gaveUp.overloaded && 'shedding calls',
    isAmplified && `${amplification?.toFixed(2)} attempts a call`,
  ].filter((finding) => typeof finding === 'string')
  if (findings.length === 0) return { health: callsPerSecond > 0 || state.active > 0 ? 'healthy' : 'idle', findings }
  const health = state.openIn === workers || success < DOWN_SUCCESS ? 'down' : 'degraded'
  return { health, findings: [...findings, ...describeCauses(causes)] }
}

function slowness({ state: { stuck, slowMs }, waits: { slow, prompt } }: Symptoms): string | false {
  const limit = `${Number((slowMs / 1000).toPrecision(2))} s`
  // Clients that each wait for their answer stop sending when all of them are stuck.
  if (stuck > 0 && (prompt === 0 || slow > prompt)) return `${counted(stuck, 'call')} unanswered for over ${limit}`
  return slow > prompt && `most calls take over ${limit}`
}

function describeCauses(causes: Symptoms['causes']): string[] {
  const words = Object.entries(causes)
    .sort(([, a], [, b]) => b - a)
    .slice(0, CAUSES_NAMED)
    .map(([cause]) => {
      if (/^\d+$/.test(cause)) return `status ${cause}`
      return Object.hasOwn(CAUSE_MEANINGS, cause) ? `${CAUSE_MEANINGS[cause]} (${cause})` : cause
    })
  return words.length > 0 ? [`cause: ${words.join(' and ')}`] : []
}
