import { covers, endOf, type Fault } from '../fault.ts'
import { formatMs } from '../report/columns.ts'
import type { Span } from '../report/types.ts'
import type { Scenario } from './scenario-type.ts'
import type { FaultSpec } from './schema.ts'

type ServiceFault = Exclude<FaultSpec, { kind: 'surge' | 'burst' }>

/** What strikes one replica, which counts from 1: faults to play, and the factor by which its work is slowed. */
export function faultsOf(scenario: Scenario, service: string, replica: number, random: () => number) {
  const own = scenario.faults
    .filter((fault) => fault.kind !== 'surge' && fault.kind !== 'burst')
    .filter((fault) => (fault.service ?? scenario.dependency) === service && (fault.replica ?? replica) === replica)
  const stretches = own.filter((fault) => fault.kind === 'slow').filter(({ times }) => times !== undefined)
  return {
    played: own.filter((fault) => !('times' in fault && fault.times !== undefined)).map(toFault),
    slowdown(now: number): number {
      let factor = 1
      for (const fault of stretches) if (covers(fault, now) && random() < (fault.share ?? 1)) factor *= fault.times ?? 1
      return factor
    },
  }
}

function toFault(fault: ServiceFault): Fault {
  const { kind, atMs, forMs } = fault
  if (fault.kind === 'restart') return { kind, atMs, forMs }
  const common = { kind, atMs, forMs, rate: fault.share }
  if (fault.kind === 'slow') return { ...common, latencyMs: fault.latencyMs }
  if (fault.kind !== 'error') return common
  const headers = fault.retryAfterMs ? { 'retry-after-ms': `${fault.retryAfterMs}` } : undefined
  return { ...common, status: fault.status, headers }
}

export const spansOf = ({ faults, dependency, durationMs }: Scenario): Span[] =>
  faults.map((fault) => ({
    label: describe(fault, dependency),
    fromMs: fault.atMs,
    toMs: fault.kind === 'burst' ? fault.atMs : Math.min(endOf(fault), durationMs),
  }))

function describe(fault: FaultSpec, dependency: string): string {
  if (fault.kind === 'surge') return `calls come ${fault.times}× as fast`
  if (fault.kind === 'burst') return `${fault.calls} calls at once`
  const subject = `${fault.service ?? dependency}${fault.replica ? ` replica ${fault.replica}` : ''}`
  if (fault.kind === 'restart') return `${subject} refuses connections`
  const share = fault.share === undefined ? '' : ` (${Number((fault.share * 100).toPrecision(3))}% of requests)`
  if (fault.kind === 'error') return `${subject} answers ${fault.status}${share}`
  if (fault.kind !== 'slow') return `${subject} ${fault.kind === 'hang' ? 'hangs' : 'drops connections'}${share}`
  return `${subject} takes ${fault.latencyMs === undefined ? `${fault.times}× as long` : formatMs(fault.latencyMs)}${share}`
}
