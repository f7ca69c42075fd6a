import { printable } from '../../config/error.ts'
import { columnsOf, formatFigure, loadByService, VERDICTS } from './columns.ts'
import type { Finding, Report, Run } from './types.ts'

const WIDTH = 100
const LABEL_WIDTH = 14
const BARS = '▁▂▃▄▅▆▇█'
const SPARK_LENGTH = 17
/** Their headings alone mislead: a strategy under which most calls fail can have the best latency. */
const EXPLAINED = ['amplification', 'wasted', 'p50Ms', 'p99Ms']

/** The first row is the heading. The first column is aligned left, and the others right. */
export function renderTable(rows: readonly (readonly string[])[]): string {
  const cells = rows.map((row) => row.map(printable))
  const widths = (cells[0] ?? []).map((_, column) => Math.max(...cells.map((row) => row[column]?.length ?? 0)))
  const line = (row: string[]) =>
    widths.map((width, column) => (row[column] ?? '')[column ? 'padStart' : 'padEnd'](width)).join('  ')
  const [heading = [], ...body] = cells
  return [heading, widths.map((width) => '─'.repeat(width)), ...body].map((row) => line(row).trimEnd()).join('\n')
}

export function renderTerminal(report: Report): string {
  const { title, description, summary = [], facts = [], findings = [], runs } = report
  const loads = loadByService(runs)
  return [
    [title, description ?? '', facts.join(' · ')].filter(Boolean).map(wrap('')).join('\n'),
    summary.map(({ label, text }) => labelled(label, text)).join('\n'),
    runs.length > 0 && runsTable(runs),
    legend(runs),
    loads.length > 0 && renderTable(loads),
    findings.map(renderFinding).join('\n'),
  ]
    .filter(Boolean)
    .join('\n\n')
}

function runsTable(runs: readonly Run[]): string {
  const columns = columnsOf(runs)
  const sparks = sparklines(runs)
  return renderTable([
    ['', ...columns.map(({ heading }) => heading), ...(sparks.some(Boolean) ? ['goodput over time'] : [])],
    ...runs.map((run, index) => [run.name, ...columns.map((column) => formatFigure(column, run)), sparks[index] ?? '']),
  ])
}

const legend = (runs: readonly Run[]) =>
  wrap('')(
    columnsOf(runs)
      .filter(({ key }) => EXPLAINED.includes(key))
      .map(({ heading, meaning }) => `${heading}: ${meaning}.`)
      .join(' '),
  )

/** On one scale, so that they can be read against each other. */
function sparklines(runs: readonly Run[]): string[] {
  const means = runs.map(({ timeline: { goodput = [] } = {} }) => {
    const length = Math.min(SPARK_LENGTH, goodput.length)
    return Array.from({ length }, (_, bar) => {
      const part = goodput.slice((bar * goodput.length) / length, ((bar + 1) * goodput.length) / length)
      return part.reduce((total: number, rate) => total + (rate ?? 0), 0) / part.length
    })
  })
  const top = Math.max(0, ...means.flat())
  return means.map((bars) => (top ? bars.map((mean) => BARS[Math.round((mean / top) * 7)]).join('') : ''))
}

const labelled = (label: string, ...paragraphs: string[]) =>
  label.padEnd(LABEL_WIDTH) +
  paragraphs
    .map(wrap(' '.repeat(LABEL_WIDTH)))
    .join('\n')
    .trimStart()

const renderFinding = ({ check, verdict, observed, fix }: Finding) =>
  labelled(VERDICTS[verdict], check, observed, ...(fix ? [`Fix: ${fix}`] : []))

const wrap = (indent: string) => (text: string) =>
  (printable(text.replace(/\s+/g, ' ')).match(RegExp(`\\S.{0,${WIDTH - indent.length - 1}}(?= |$)|\\S+`, 'g')) ?? [])
    .map((line) => indent + line.trimEnd())
    .join('\n')
