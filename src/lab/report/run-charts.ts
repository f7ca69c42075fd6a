import type { Chart, Line } from '../../charts/types.ts'
import type { Run, Timeline } from './types.ts'

type Key = Exclude<keyof Timeline, 'stepMs' | 'faults'>

interface Kind extends Pick<Chart, 'unit' | 'height'> {
  readonly lines: Partial<Record<Key, Omit<Line, 'values'>>>
}

const KINDS: Kind[] = [
  {
    unit: 'rate',
    height: 160,
    lines: {
      offered: { label: 'calls', color: 'grey', style: 'dashed' },
      load: { label: 'load', color: 'orange' },
      goodput: { label: 'goodput', color: 'green', style: 'area' },
    },
  },
  {
    unit: 'ms',
    height: 76,
    lines: { p99Ms: { label: 'p99 latency', color: 'purple' }, p50Ms: { label: 'p50', color: 'blue' } },
  },
  { unit: 'share', height: 44, lines: { breakerOpen: { label: 'breakers open', color: 'red', style: 'area' } } },
]

const TIME_AXIS_HEIGHT = 14

/** For each run, its stack of charts. Charts of one kind share their scale, so runs can be compared by eye. */
export function chartsOf(runs: readonly Run[]): Chart[][] {
  const linesOf = ({ lines }: Kind, timeline: Timeline | undefined): Line[] =>
    Object.entries(lines).flatMap(([key, line]) => {
      const values = timeline?.[key as Key]
      return values ? [{ ...line, values }] : []
    })
  const tops = KINDS.map((kind) =>
    runs
      .flatMap(({ timeline }) => linesOf(kind, timeline))
      .flatMap(({ values }) => values)
      .reduce((top: number, value) => Math.max(top, value ?? 0), 0),
  )
  return runs.map(({ timeline }) => {
    if (!timeline) return []
    const shaded = timeline.faults.map(({ fromMs, toMs }) => [fromMs / 1000, toMs / 1000] as const)
    return KINDS.map((kind, index) => ({ ...kind, lines: linesOf(kind, timeline), max: tops[index] ?? 0 }))
      .filter(({ lines, max, unit }) => lines.length > 0 && (max > 0 || unit === 'rate'))
      .map(({ unit, height = 0, lines, max }, index, { length }) => ({
        x: (lines[0]?.values ?? []).map((_, step) => ((step + 0.5) * timeline.stepMs) / 1000),
        lines,
        unit,
        shaded,
        max: unit === 'share' ? 1 : max * 1.05,
        hideTime: index < length - 1,
        height: height + (index < length - 1 ? 0 : TIME_AXIS_HEIGHT),
      }))
  })
}
