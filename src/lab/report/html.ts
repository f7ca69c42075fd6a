import { html } from '../../charts/html.ts'
import { renderPage } from '../../charts/page.ts'
import type { Chart, Draw } from '../../charts/types.ts'
import {
  type Column,
  columnsOf,
  describeFault,
  formatFigure,
  loadByService,
  sharedFaults,
  VERDICTS,
} from './columns.ts'
import { chartsOf } from './run-charts.ts'
import type { Finding, Report, Run } from './types.ts'

const STYLE = `
header p { margin: 6px 0 0; max-width: 100ch }
.tags { display: flex; flex-wrap: wrap; gap: 6px; margin: 12px 0 16px; padding: 0; list-style: none; font-size: 13px }
.tags li { padding: 2px 10px; border: 1px solid var(--border); border-radius: 12px; background: var(--card) }
.tags .fault { background: var(--shade); border-color: transparent }
.figures { padding: 4px 0 }
.figures tr > :first-child { position: sticky; left: 0; padding-left: 14px; background: var(--card) }
.figures tr > :last-child { padding-right: 14px }
.figures tbody th { font-weight: 600 }
.bar { display: inline-block; width: min(14vw, 200px); height: 8px; margin-right: 10px;
  border-radius: 4px; overflow: hidden; background: var(--grid) }
.bar i { display: block; height: 100%; background: var(--green) }
.figures thead td { width: 1% }
.success span:last-child { display: inline-block; width: 6.5ch }
.run { display: grid; grid-row: span 3; grid-template: subgrid / minmax(0, 1fr); row-gap: 0 }
.run header { display: flex; justify-content: space-between; align-items: baseline; gap: 12px }
.run header span { flex: none; font-size: 13px }
.run > p { margin: 2px 0 8px; font-size: 12.5px; line-height: 1.35 }
.findings { display: grid; gap: 8px; margin-bottom: 16px }
.finding { border-left: 4px solid var(--tone); --tone: var(--grey) }
.finding p { margin: 4px 0 0 }
.verdict { margin-right: 8px; color: var(--tone); font-size: 12px; text-transform: uppercase }
.pass { --tone: var(--green) }
.fail { --tone: var(--red) }
.unrecovered { color: var(--red); font-weight: 600 }
h2 small { margin-left: 6px; font-size: 13px; font-weight: 400 }
@media (max-width: 640px) {
  .bar { display: none }
  .figures th, .figures td { padding: 6px; font-size: 13px }
  .figures tbody th { min-width: 10ch; white-space: normal; overflow-wrap: normal }
}
footer { margin-top: 20px; font-size: 12.5px }
footer b { font-weight: 600 }
`

/** One page that needs no network. */
export function renderHtml(report: Report): string {
  const { title, description, facts = [], findings = [], runs } = report
  const columns = columnsOf(runs)
  const charts = chartsOf(runs)
  const faults = sharedFaults(runs) ?? []
  const body = html`<header>
<h1>${title}</h1>
${description && html`<p>${description}</p>`}
<ul class="tags">
${faults.map((fault) => html`<li class="fault">${describeFault(fault)}</li>`)}
${facts.map((fact) => html`<li>${fact}</li>`)}
</ul>
</header>
<main>
${findings.length > 0 && html`<section class="findings">${findings.map(finding)}</section>`}
${runs.length > 0 && table(runs, columns)}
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
}

const finding = ({ check, verdict, observed, fix }: Finding) => html`<article class="card finding ${verdict}">
<h3><span class="verdict">${VERDICTS[verdict]}</span> ${check}</h3>
<p>${observed}</p>
${fix && html`<p><b>Fix:</b> ${fix}</p>`}
</article>`

const table = (runs: readonly Run[], columns: Column[]) => html`<div class="card figures scrolls" tabindex="0"><table>
<thead><tr><td></td>${columns.map(({ heading, meaning }) => html`<th scope="col" title="${meaning}">${heading}</th>`)}</tr></thead>
<tbody>${runs.map((run) => html`<tr><th scope="row">${run.name}</th>${columns.map((column) => cell(column, run))}</tr>`)}</tbody>
</table></div>`

const loadTable = ([[, ...services] = [], ...rows]: string[][]) =>
  rows.length > 0 &&
  html`<h2>Load on each service <small class="muted">requests for each call</small></h2>
<div class="card figures scrolls" tabindex="0"><table>
<thead><tr><td></td>${services.map((name) => html`<th scope="col">${name}</th>`)}</tr></thead>
<tbody>${rows.map(([name, ...loads]) => html`<tr><th scope="row">${name}</th>${loads.map((load) => html`<td>${load}</td>`)}</tr>`)}</tbody>
</table></div>`

function cell(column: Column, run: Run) {
  const { figures } = run
  const text = formatFigure(column, run)
  if (column.key !== 'success')
    return html`<td class="${column.key === 'recoveryMs' && figures.recoveryMs === null && 'unrecovered'}">${text}</td>`
  const bar = html`<span class="bar"><i style="width: ${(100 * (figures.success ?? 0)).toFixed(1)}%"></i></span>`
  return html`<td class="success">${bar}<span>${text}</span></td>`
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
