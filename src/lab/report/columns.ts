import { isDeepStrictEqual } from 'node:util'
import type { Grade, Run, RunFigures, Span } from './types.ts'

export interface Column {
  readonly key: keyof RunFigures
  readonly heading: string
  readonly meaning: string
  readonly format: (value: number) => string
}

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 })
const rate = (value: number) => `${value < 10 ? value.toFixed(1) : whole.format(value)}/s`
const times = (factor: number) => `${factor.toFixed(2)}×`
// Rounded down, so that 100% means all.
const percent = (share: number) => `${(Math.floor(share * 1000 + 1e-9) / 10).toFixed(1)}%`

export const formatMs = (ms: number) =>
  ms < 999.5 ? `${Number(ms.toPrecision(ms < 100 ? 2 : 3))} ms` : `${Number((ms / 1000).toFixed(1))} s`

const COLUMNS: Column[] = [
  { key: 'calls', heading: 'calls', meaning: 'calls that clients began', format: whole.format },
  { key: 'success', heading: 'success', meaning: 'the share of calls that succeeded', format: percent },
  { key: 'goodput', heading: 'goodput', meaning: 'successful calls a second', format: rate },
  {
    key: 'amplification',
    heading: 'load',
    meaning: 'requests sent to the dependency for each call',
    format: times,
  },
  { key: 'peakLoad', heading: 'peak', meaning: 'the highest rate of those requests', format: rate },
  {
    key: 'wasted',
    heading: 'wasted',
    meaning: "the share of the dependency's finished work that no one was waiting for",
    format: percent,
  },
  { key: 'p50Ms', heading: 'p50', meaning: 'the median time of successful calls', format: formatMs },
  { key: 'p99Ms', heading: 'p99', meaning: 'their 99th percentile', format: formatMs },
  {
    key: 'recoveryMs',
    heading: 'recovery',
    meaning:
      'from the end of the last fault until 95% of new calls succeed for good; > means not by the end of the run',
    format: formatMs,
  },
]

/** The columns that these runs have figures for. A count of calls that all share is left out. */
export function columnsOf(runs: readonly Run[]): Column[] {
  const sameCalls = runs.length > 1 && runs.every(({ figures }) => figures.calls === runs[0]?.figures.calls)
  return COLUMNS.filter(
    ({ key }) => !(key === 'calls' && sameCalls) && runs.some(({ figures }) => figures[key] !== undefined),
  )
}

export function formatFigure({ key, format }: Column, { figures, timeline }: Run): string {
  const value = figures[key]
  if (key !== 'recoveryMs' || value !== null) return typeof value === 'number' ? format(value) : '–'
  if (!timeline?.goodput) return 'not seen'
  const { goodput, stepMs, faults } = timeline
  return `> ${format(goodput.length * stepMs - Math.max(0, ...faults.map(({ toMs }) => toMs)))}`
}

/** A table of the load on each service, heading first. Empty if there is only one service. */
export function loadByService(runs: readonly Run[]): string[][] {
  const services = Object.keys(runs[0]?.loadByService ?? {})
  const rows = runs.map(({ name, loadByService }) => [name, ...Object.values(loadByService ?? {}).map(times)])
  return services.length > 0 ? [['load on', ...services], ...rows] : []
}

/** The faults, if every run met the same. */
export function sharedFaults(runs: readonly Run[]): readonly Span[] | undefined {
  const faults = runs[0]?.timeline?.faults ?? []
  return runs.every(({ timeline }) => isDeepStrictEqual(timeline?.faults, faults)) ? faults : undefined
}

export const describeFault = ({ label, fromMs, toMs }: Span) =>
  `${fromMs ? formatMs(fromMs) : '0 s'}${toMs > fromMs ? ` to ${formatMs(toMs)}` : ''}: ${label}`

export const VERDICTS: Record<Grade, string> = {
  pass: 'pass',
  advice: 'advice',
  fail: 'FAIL',
  'not-observed': 'not observed',
}
