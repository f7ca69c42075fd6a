// What a comparison of strategies comes to, in words. Every claim is read from the figures.
import { type Column, columnsOf, describeFault, formatFigure, sharedFaults } from './columns.ts'
import type { Focus, Report, Run, Statement } from './types.ts'

/** Strategies tie when they are closer than this share of the way from the best to the worst. */
const TIE = 0.01
/** A difference is worth a mention from this share of the larger figure on. */
const NOTABLE = 0.1
/** What explains a result, and what a good result may cost. */
const EVIDENCE = ['success', 'amplification', 'wasted', 'recoveryMs']
/** By their headings. */
const FIGURES = { success: 'success', load: 'amplification', recovery: 'recoveryMs' } as const

const list = new Intl.ListFormat('en-GB')
const namesOf = (runs: readonly Run[]) => list.format(runs.map(({ name }) => name))

/** Higher is better. Never recovering is the worst of all, and another missing figure cannot be ranked. */
function scoreOf({ key }: Column, { figures }: Run): number {
  const value = figures[key] ?? (key === 'recoveryMs' && figures[key] === null ? Number.MAX_VALUE : Number.NaN)
  return key === 'success' ? value : -value
}

const ranked = (column: Column, runs: readonly Run[]) =>
  runs.filter((run) => !Number.isNaN(scoreOf(column, run))).sort((a, b) => scoreOf(column, b) - scoreOf(column, a))

function isWellAhead(column: Column, run: Run, other: Run): boolean {
  const [ours, theirs] = [scoreOf(column, run), scoreOf(column, other)]
  const isShown = formatFigure(column, run) !== formatFigure(column, other)
  return isShown && ours - theirs > NOTABLE * Math.max(Math.abs(ours), Math.abs(theirs))
}

const against = (column: Column, run: Run, other: Run) =>
  `${column.heading} ${formatFigure(column, run)} against ${formatFigure(column, other)}`

/** Unless the scenario names a focus, it is success; or load, if success is the same under every strategy. */
export function summarise(runs: readonly Run[], wanted?: keyof typeof FIGURES): Pick<Report, 'summary' | 'focus'> {
  const successVaries = runs.some(({ figures }) => figures.success !== runs[0]?.figures.success)
  const focus = FIGURES[wanted ?? (successVaries || runs.length < 2 ? 'success' : 'load')]
  const columns = columnsOf(runs).filter(({ key }) => EVIDENCE.includes(key))
  const happened = { label: 'What happened', text: whatHappened(runs, columns) }
  return { focus, summary: [happened, ...whoDidBest(runs, columns, focus)] }
}

function whatHappened(runs: readonly Run[], columns: Column[]): string {
  const ranges = columns
    .filter(({ key }) => key === 'success' || key === 'amplification')
    .flatMap((column) => {
      const figures = ranked(column, runs).map((run) => formatFigure(column, run))
      const [best, worst] = [figures[0], figures.at(-1)]
      return best ? `${column.heading} was ${best === worst ? best : `${best} at best and ${worst} at worst`}` : []
    })
  const faults = sharedFaults(runs) ?? []
  const unrecovered = runs.filter(({ figures }) => figures.recoveryMs === null)
  return [
    faults.length > 0 && `${faults.map(describeFault).join('; ')}.`,
    ranges.length > 0 ? `Over the run, ${ranges.join('; ')}.` : 'No call was made.',
    unrecovered.length > 0 && `With ${namesOf(unrecovered)}, calls were still failing at the end.`,
  ]
    .filter(Boolean)
    .join(' ')
}

function whoDidBest(runs: readonly Run[], columns: Column[], focus: Focus): Statement[] {
  const column = columns.find(({ key }) => key === focus)
  const order = column ? ranked(column, runs) : []
  const [best, worst] = [order[0], order.at(-1)]
  if (!column || !best || !worst || best === worst) return []
  const label = `Best ${column.heading}`
  if (formatFigure(column, best) === formatFigure(column, worst)) return [{ label, text: 'All did equally well.' }]

  // One that never recovered would make all the others look alike.
  const scores = order.map((run) => scoreOf(column, run)).filter((score) => score > -Number.MAX_VALUE)
  const margin = TIE * (Math.max(...scores) - Math.min(...scores))
  const winners = order.filter((run) => scoreOf(column, best) - scoreOf(column, run) <= margin)
  const losers = order.filter((run) => formatFigure(column, run) === formatFigure(column, worst))
  const last = `The worst ${losers.length > 1 ? 'were' : 'was'} ${namesOf(losers)} (${formatFigure(column, worst)}).`
  const withFigure = (run: Run) => `${run.name} (${formatFigure(column, run)})`
  const others = columns.filter((other) => other !== column)
  const gains = others.filter((other) => isWellAhead(other, best, worst)).map((other) => against(other, best, worst))
  const costs = others.flatMap((other) => {
    const [leader] = ranked(other, runs)
    return leader && isWellAhead(other, leader, best) ? `${against(other, best, leader)} with ${leader.name}` : []
  })
  const why = [
    ...[best, worst].map(({ name, description }) => description && `With ${name}: ${description}`),
    gains.length > 0 && `Between the two, that means ${list.format(gains)}.`,
  ]
  return [
    { label, text: `${list.format(winners.map(withFigure))}. ${last}` },
    { label: 'Why', text: why.filter(Boolean).join(' ') },
    { label: 'The price', text: costs.length > 0 ? `With ${best.name}, ${costs.join('; ')}.` : '' },
  ].filter(({ text }) => text)
}
