import { type Html, html } from '../../charts/html.ts'
import { renderPage } from '../../charts/page.ts'
import type { Chart, Draw } from '../../charts/types.ts'
import { type Column, columnsOf, formatFigure, loadByService, VERDICTS } from './columns.ts'
import { chartsOf } from './run-charts.ts'
import type { Finding, Focus, Report, Run, Statement } from './types.ts'

const STYLE = `
header p { margin: 6px 0 0; max-width: 100ch }
.tags { display: flex; flex-wrap: wrap; gap: 6px; margin: 12px 0 16px; padding: 0; list-style: none; font-size: 13px }
.tags li { padding: 2px 10px; border: 1px solid var(--border); border-radius: 12px; background: var(--card) }
.summary { display: grid; grid-template-columns: max-content minmax(0, 100ch); gap: 8px 20px; margin: 14px 0 0 }
.summary dt { font-weight: 600 }
.summary dd { margin: 0 }
.figures { padding: 4px 0 }
.more { margin: 0 0 4px; font-size: 12.5px; text-align: right }
.figures tr > :first-child { position: sticky; left: 0; padding-left: 14px; background: var(--card) }
.figures tr > :last-child { padding-right: 14px }
.figures tbody th { font-weight: 600 }
.bar { display: inline-block; width: min(22vw, 300px); height: 8px; margin-right: 10px;
  border-radius: 4px; overflow: hidden; background: var(--grid) }
.bar i { display: block; height: 100%; background: var(--orange) }
.success .bar i { background: var(--green) }
.figures thead td, .figures td.focus { width: 1% }
.figures .focus { background: color-mix(in srgb, var(--blue) 7%, var(--card)); font-weight: 650 }
.figures th.focus { color: var(--text) }
.bar + span { display: inline-block; min-width: 7.5ch }
.run { display: grid; grid-row: span 3; grid-template: subgrid / minmax(0, 1fr); row-gap: 0 }
.run header { display: flex; justify-content: space-between; align-items: baseline; gap: 12px }
.run header span { flex: none; font-size: 13px }
.run > p { margin: 2px 0 8px; font-size: 12.5px; line-height: 1.35 }
.findings { display: grid; gap: 8px; margin-bottom: 16px }
.finding { border-left: 4px solid var(--tone); --tone: var(--grey) }
.finding p { margin: 4px 0 0 }
.verdict { margin-right: 8px; color: var(--tone); font-size: 12px; text-transform: uppercase }
.pass { --tone: var(--green) }
.advice { --tone: var(--blue) }
.fail { --tone: var(--red) }
.unrecovered { color: var(--red); font-weight: 600 }
h2 small { margin-left: 6px; font-size: 13px; font-weight: 400 }
@media (max-width: 640px) {
  .bar { width: 36px; margin-right: 0 }
  .summary { display: block }
  .summary dd + dt { margin-top: 8px }
  .figures th, .figures td { padding: 6px; font-size: 13px }
  .figures tbody th { min-width: 10ch; white-space: normal; overflow-wrap: normal }
}
footer { margin-top: 20px; font-size: 12.5px }
footer b { font-weight: 600 }
`

/** One page that needs no network. */
export function renderHtml(report: Report): string {
  const { title, description, summary = [], focus = 'success', facts = [], findings = [], runs } = report
  // First, so that a phone shows it.
  const columns = columnsOf(runs).sort((a, b) => Number(b.key === focus) - Number(a.key === focus))
  const charts = chartsOf(runs)
  const body = html`<header>
<h1>${title}</h1>
${description && html`<p>${description}</p>`}
${summary.length > 0 && html`<dl class="card summary">${summary.map(statement)}</dl>`}
<ul class="tags">
${facts.map((fact) => html`<li>${fact}</li>`)}
</ul>
</header>
<main>
${findings.length > 0 && html`<section class="findings">${findings.map(finding)}</section>`}
${runs.length > 0 && table(runs, columns, focus)}
${loadTable(loadByService(runs))}
${charts.flat().length > 0 && html`<h2>Over time <small class="muted">on shared scales, with faults shaded</small></h2>`}
<section class="cards">${runs.map((run, index) => card(run, charts[index] ?? [], columns))}</section>
</main>
<footer class="muted">
${columns.map(({ heading, meaning }) => html`<b>${heading}</b>: ${meaning}. `)}
Made by stormless.
</footer>`
  return renderPage({ title, body, style: STYLE, main: drawAll, data: charts.flat() })
}

function drawAll(draw: Draw, charts: Chart[]): void {
  for (const [index, element] of document.querySelectorAll<HTMLElement>('.chart').entries()) {
    draw(element, charts[index] as Chart)
  }
  for (const box of document.querySelectorAll('.scrolls')) {
    const cue = box.previousElementSibling as HTMLElement
    const update = () => {
      const edge = box.getBoundingClientRect().right
      const hidden = [...box.querySelectorAll('thead th')].filter((th) => th.getBoundingClientRect().right > edge + 1)
      cue.hidden = box.scrollWidth <= box.clientWidth
      cue.textContent = hidden.length > 0 ? `Scroll for ${hidden.map((th) => th.textContent).join(', ')} →` : '←'
    }
    box.addEventListener('scroll', update)
    new ResizeObserver(update).observe(box)
  }
}

const statement = ({ label, text }: Statement) => html`<dt>${label}</dt><dd>${text}</dd>`

const finding = ({ check, verdict, observed, fix }: Finding) => html`<article class="card finding ${verdict}">
<h3><span class="verdict">${VERDICTS[verdict]}</span> ${check}</h3>
<p>${observed}</p>
${fix && html`<p><b>Fix:</b> ${fix}</p>`}
</article>`

/** A table that may be wider than the screen, under a line that names the columns out of sight. */
const wideTable = (headings: Html[], rows: Html[]) => html`<p class="more muted" hidden></p>
<div class="card figures scrolls" tabindex="0"><table>
<thead><tr><td></td>${headings}</tr></thead>
<tbody>${rows}</tbody>
</table></div>`

const row = (name: string | undefined, cells: Html[]) => html`<tr><th scope="row">${name}</th>${cells}</tr>`

function table(runs: readonly Run[], columns: Column[], focus: Focus) {
  const top = focus === 'success' ? 1 : Math.max(...runs.map(({ figures }) => figures[focus] ?? 0))
  const heading = ({ key, heading, meaning }: Column) =>
    html`<th scope="col" class="${key === focus && 'focus'}" title="${meaning}">${heading}</th>`
  const cell = (run: Run) => (column: Column) => {
    const text = formatFigure(column, run)
    const unrecovered = column.key === 'recoveryMs' && run.figures.recoveryMs === null && 'unrecovered'
    if (column.key !== focus) return html`<td class="${unrecovered}">${text}</td>`
    const share = unrecovered ? 1 : (run.figures[focus] ?? 0) / (top || 1)
    const bar = html`<span class="bar"><i style="width: ${(100 * share).toFixed(1)}%"></i></span>`
    return html`<td class="focus ${focus} ${unrecovered}">${bar}<span>${text}</span></td>`
  }
  return wideTable(
    columns.map(heading),
    runs.map((run) => row(run.name, columns.map(cell(run)))),
  )
}

function loadTable([[, ...services] = [], ...rows]: string[][]) {
  const headings = services.map((name) => html`<th scope="col">${name}</th>`)
  const cell = (load: string) => html`<td>${load}</td>`
  const table = wideTable(
    headings,
    rows.map(([name, ...loads]) => row(name, loads.map(cell))),
  )
  return (
    rows.length > 0 && html`<h2>Load on each service <small class="muted">requests for each call</small></h2>${table}`
  )
}

function card(run: Run, charts: Chart[], columns: Column[]) {
  const { name, description, figures } = run
  const headline = columns
    .filter(({ key }) => (key === 'success' || key === 'amplification') && typeof figures[key] === 'number')
    .map((column) => `${formatFigure(column, run)} ${column.heading}`)
  const labels = (chart: Chart) => chart.lines.map(({ label }) => label).join(', ')
  return (
    charts.length > 0 &&
    html`<article class="card run">
<header><h3>${name}</h3><span>${headline.join(' · ')}</span></header>
<p class="muted">${description}</p>
<div>${charts.map((chart) => html`<div class="chart" role="img" aria-label="${labels(chart)} over time"></div>`)}</div>
</article>`
  )
}
