import type { Chart, Draw, Line } from '../../../charts/types.ts'
import type { UpstreamHealth } from '../diagnosis.ts'
import type { BreakerState } from '../figures.ts'
import type { Point } from '../ledger.ts'
import type { Rates } from '../rates.ts'
import type { Status, UpstreamStatus } from '../status.ts'
import type { Tone, Tools } from './tools.ts'

export interface PageData {
  readonly historySeconds: number
  readonly highAmplification: number
  readonly degradedSuccess: number
  readonly downSuccess: number
  readonly tones: Record<UpstreamHealth, Tone>
  /** Of each way in which a call or an attempt can fail. */
  readonly meanings: Record<string, string>
}

/** One upstream's card. Runs in the browser, as source text, so it may use nothing from outside its own body. */
export function createCard(name: string, draw: Draw, data: PageData, tools: Tools) {
  /** Points come once a second. */
  const GAP_MS = 2500
  const { fill, make, count, rate, share, time, clock } = tools
  const element = Object.assign(tools.copyOf('card') as HTMLDetailsElement, { id: `upstream-${name}` })
  const slot = (slotName: string) => tools.slot(element, slotName)
  let points: Point[] = []
  let now = 0
  /** The reader's own choice, which stands until new trouble begins. */
  let chosenOpen: boolean | undefined
  let wasTroubled = false

  function breakerOf({ breaker, openIn }: BreakerState, workers: number): [string, Tone] {
    if (breaker !== 'open') return [breaker, breaker === 'off' ? 'plain' : 'good']
    return openIn < workers ? [`open ${openIn}/${workers}`, 'warn'] : ['open', 'bad']
  }

  function showTiles(upstream: UpstreamStatus, workers: number): void {
    const { recent, budget, waiting, active, stuck, slowMs } = upstream
    const tile = (tileName: string, value: string, note: string, tone?: Tone) => {
      fill(slot(tileName), value, tone)
      fill(slot(`${tileName}-note`), note)
    }
    const success = recent.success ?? 1
    const successTone = success < data.downSuccess ? 'bad' : success < data.degradedSuccess && 'warn'
    tile('success', share(recent.success), 'of calls that ended', successTone)
    const amplified = (recent.amplification ?? 0) > data.highAmplification
    const amplification = recent.amplification === null ? '–' : `${recent.amplification.toFixed(2)}×`
    const load = `${rate(recent.attemptsPerSecond)} for ${rate(recent.callsPerSecond)} calls`
    tile('amplification', amplification, load, amplified && 'warn')
    tile('latency', time(recent.p99Ms), `median ${time(recent.p50Ms)}`, (recent.p50Ms ?? 0) > slowMs && 'warn')

    const [state, tone] = breakerOf(upstream, workers)
    const lastOpen = points.findLast(({ breakerOpen }) => breakerOpen)
    const earlier = lastOpen ? `last open at ${clock(lastOpen.at)}` : 'calls pass'
    tile('breaker', state, upstream.openIn ? 'only probes pass' : earlier, upstream.openIn > 0 && tone)
    const budgetTone = budget === 0 ? 'bad' : !!recent.gaveUp.budget && 'warn'
    if (budget === null) tile('budget', 'off', 'retries are not limited')
    else tile('budget', count(budget), 'retries left', budgetTone)
    const waits = `${count(waiting)} queued${stuck > 0 ? `, ${count(stuck)} over ${time(slowMs)}` : ''}`
    tile('active', count(active), waits, (stuck > 0 || !!recent.gaveUp.overloaded) && 'warn')
  }

  function showCharts(): void {
    if (!element.open) return
    // A time with no point breaks the lines, wherever the gateway told nothing for a while.
    const samples: { at: number; point?: Point }[] = points.flatMap((point, index) => {
      const next = points[index + 1]?.at ?? now
      const gap = next - point.at > GAP_MS ? [{ at: point.at + 1 }, { at: next - 1 }] : []
      return [{ at: point.at, point }, ...gap]
    })
    const x = samples.map(({ at }) => at / 1000)
    const shaded: [number, number][] = []
    for (const [index, { point, at }] of samples.entries()) {
      if (!point?.breakerOpen) continue
      const from = samples[index - 1]?.point?.breakerOpen ? shaded.pop()?.[0] : x[index - 1]
      shaded.push([from ?? at / 1000, at / 1000])
    }
    type Figure = { [K in keyof Point]: Point[K] extends number | null ? K : never }[keyof Point]
    const line = (label: string, color: Line['color'], figure: Figure, style?: Line['style']) => {
      return { label, color, style, values: samples.map(({ point }) => point?.[figure] ?? null) }
    }
    const chart = (chartName: string, unit: Chart['unit'], ...lines: Line[]) =>
      draw(slot(chartName), { x, wallClock: true, shaded, unit, lines, height: 140 })
    chart(
      'traffic-chart',
      'rate',
      line('succeeded', 'green', 'succeededPerSecond', 'area'),
      line('attempts', 'orange', 'attemptsPerSecond'),
      line('calls', 'blue', 'callsPerSecond', 'dashed'),
    )
    chart('latency-chart', 'ms', line('p99', 'purple', 'p99Ms'), line('median', 'blue', 'p50Ms'))
    chart(
      'room-chart',
      'count',
      line('retries left', 'green', 'budget'),
      line('in flight', 'blue', 'active'),
      line('queued', 'orange', 'waiting', 'area'),
    )
  }

  function showServers({ servers }: UpstreamStatus, workers: number): void {
    const rows = servers.map((server) => {
      const note = server.backup ? 'backup' : server.weight !== 1 ? `weight ${server.weight}` : ''
      const pill = Object.assign(make('span', ...breakerOf(server, workers)), { className: 'pill' })
      return make('tr', [
        make('td', [`${server.name.replace('http://', '')} `, make('small', note)]),
        make('td', [pill]),
        make('td', rate(server.attemptsPerSecond)),
        make('td', share(server.failed), (server.failed ?? 0) > 1 - data.degradedSuccess && 'bad'),
        make('td', count(server.active)),
      ])
    })
    fill(slot('servers'), rows)
  }

  function showFailures(table: string, recent: Rates, countsOf: (rates: Rates) => Record<string, number>): void {
    const lately = countsOf(recent)
    const charted = new Map(Object.keys(lately).map((kind) => [kind, 0]))
    for (const [kind, times] of points.flatMap((point) => Object.entries(countsOf(point)))) {
      charted.set(kind, (charted.get(kind) ?? 0) + times)
    }
    const rows = [...charted]
      // The second that is under way has no point yet.
      .map(([kind, all]) => ({ kind, late: lately[kind] ?? 0, all: Math.max(lately[kind] ?? 0, all) }))
      .filter(({ all }) => all > 0)
      .sort((a, b) => b.late - a.late || b.all - a.all)
      .map(({ kind, late, all }) =>
        make('tr', [
          make('td', [make('b', kind), ' ', make('small', data.meanings[kind] ?? '')]),
          make('td', count(late), late > 0 && 'bad'),
          make('td', count(all)),
        ]),
      )
    fill(slot(table), rows)
    slot(`${table}-table`).hidden = rows.length === 0
    slot(`no-${table}`).hidden = rows.length > 0
  }

  function show(upstream: UpstreamStatus, { at, workers }: Status, isTroubled: boolean, hasRoom: boolean): void {
    const { health, recent, findings, history = [] } = upstream
    now = at
    const added = history.filter((point) => point.at > (points.at(-1)?.at ?? 0))
    points = [...points, ...added].filter((point) => point.at > at - data.historySeconds * 1000)
    if (isTroubled && !wasTroubled) chosenOpen = undefined
    wasTroubled = isTroubled
    element.open = chosenOpen ?? (isTroubled || hasRoom)

    const traffic = `${rate(recent.callsPerSecond)} calls, ${share(recent.success)} succeed, p99 ${time(recent.p99Ms)}`
    fill(slot('health'), health, data.tones[health])
    fill(slot('brief'), findings.join(', ') || (recent.success === null ? 'no calls have ended' : traffic))
    showTiles(upstream, workers)
    showServers(upstream, workers)
    showFailures('reasons', recent, ({ gaveUp, errors, cut }) => ({ ...gaveUp, error: errors, cut }))
    showFailures('causes', recent, ({ causes }) => causes)
    showCharts()
  }

  /** The charts run on, empty, to the present. */
  function showStale(answeredAt: number, silentMs: number): void {
    now = answeredAt + silentMs
    fill(slot('health'), 'stale', 'plain')
    fill(slot('brief'), `no figures since ${clock(answeredAt)}`)
    showCharts()
  }

  function unfold(): void {
    chosenOpen = element.open = true
  }

  fill(slot('name'), name)
  element.addEventListener('toggle', showCharts)
  element.querySelector('summary')?.addEventListener('click', () => {
    chosenOpen = !element.open
  })
  return { element, show, showStale, unfold }
}
