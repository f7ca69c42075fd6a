import type { Chart, Draw, Line } from '../../charts/types.ts'
import type { Reason } from '../../scope/failure.ts'
import type { BreakerState } from './figures.ts'
import type { Point } from './ledger.ts'
import type { Condition, Status, UpstreamStatus } from './status.ts'

export interface PageData {
  readonly historySeconds: number
  readonly highAmplification: number
  readonly degradedSuccess: number
  readonly downSuccess: number
  readonly reasons: Record<Reason, string>
}

type Tone = 'good' | 'warn' | 'bad' | 'plain' | false | undefined

interface View {
  readonly card: HTMLDetailsElement
  points: Point[]
  wasTroubled: boolean
}

/** Runs in the browser, where it arrives as source text. So it may use nothing from outside its own body. */
export function showStatus(draw: Draw, data: PageData): void {
  const POLL_MS = 1000
  const PATIENCE_MS = 5000
  const OPEN_AT_MOST = 4
  const LISTED_AT_MOST = 6
  const TONES: Record<Condition, Tone> = { down: 'bad', degraded: 'warn', healthy: 'good', idle: 'plain' }
  const views = new Map<string, View>()
  const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 })
  let since = 0
  let answeredAt: Date | undefined

  const slot = (within: ParentNode, name: string) => within.querySelector(`[data-slot="${name}"]`) as HTMLElement
  const count = (value: number) => (value < 10_000 ? value.toLocaleString('en') : compact.format(value))
  const rate = (value: number) => `${compact.format(Math.round(value * 10) / 10)}/s`
  // Rounded down, so that 100% means all.
  const share = (value: number | null) => (value === null ? '–' : `${Math.floor(value * 1000 + 1e-6) / 10}%`)
  const time = (ms: number | null) =>
    ms === null ? '–' : ms < 1 ? '<1 ms' : ms < 1000 ? `${compact.format(ms)} ms` : `${compact.format(ms / 1000)} s`
  const isTroubled = ({ health }: UpstreamStatus) => health === 'down' || health === 'degraded'

  function fill<E extends HTMLElement>(element: E, content: string | (Node | string)[], tone?: Tone): E {
    const next = element.cloneNode() as E
    next.append(...[content].flat())
    // Leaving alone what has not changed keeps a selection, and keeps a screen reader from repeating it.
    if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes)
    if (tone) element.dataset.tone = tone
    else delete element.dataset.tone
    return element
  }

  const make = (tag: string, content: string | (Node | string)[], tone?: Tone) =>
    fill(document.createElement(tag), content, tone)

  function breakerOf({ breaker, openIn }: BreakerState, workers: number): [string, Tone] {
    if (breaker !== 'open') return [breaker, breaker === 'off' ? 'plain' : 'good']
    return openIn < workers ? [`open ${openIn}/${workers}`, 'warn'] : ['open', 'bad']
  }

  function showTiles({ card, points }: View, upstream: UpstreamStatus, workers: number): void {
    const { recent, budget, waiting, active } = upstream
    const tile = (name: string, value: string, note: string, tone?: Tone) => {
      fill(slot(card, name), value, tone)
      fill(slot(card, `${name}-note`), note)
    }
    const success = recent.success ?? 1
    const successTone = success < data.downSuccess ? 'bad' : success < data.degradedSuccess && 'warn'
    tile('success', share(recent.success), `of ${rate(recent.callsPerSecond)} calls`, successTone)
    const amplified = (recent.amplification ?? 0) > data.highAmplification
    const amplification = recent.amplification === null ? '–' : `${recent.amplification.toFixed(2)}×`
    tile('amplification', amplification, `${rate(recent.attemptsPerSecond)} attempts`, amplified && 'warn')
    tile('latency', time(recent.p99Ms), `median ${time(recent.p50Ms)}`)

    const [state, tone] = breakerOf(upstream, workers)
    const lastOpen = points.findLast(({ breakerOpen }) => breakerOpen)
    const earlier = lastOpen ? `last open at ${new Date(lastOpen.at).toLocaleTimeString('en-GB')}` : 'calls pass'
    tile('breaker', state, upstream.openIn ? 'only probes pass' : earlier, upstream.openIn > 0 && tone)
    const budgetTone = budget === 0 ? 'bad' : !!recent.gaveUp.budget && 'warn'
    if (budget === null) tile('budget', 'off', 'retries are not limited')
    else tile('budget', count(budget), 'retries left', budgetTone)
    tile('queue', count(waiting), `waiting; ${count(active)} in flight`, !!recent.gaveUp.overloaded && 'warn')
  }

  function showCharts({ card, points }: View): void {
    const x = points.map(({ at }) => at / 1000)
    const shaded: [number, number][] = []
    for (const [index, { breakerOpen, at }] of points.entries()) {
      if (!breakerOpen) continue
      const from = points[index - 1]?.breakerOpen ? shaded.pop()?.[0] : x[index - 1]
      shaded.push([from ?? at / 1000, at / 1000])
    }
    const line = (
      label: string,
      color: Line['color'],
      read: (point: Point) => number | null,
      style?: Line['style'],
    ) => ({
      label,
      color,
      style,
      values: points.map(read),
    })
    const succeeded = (point: Point) => point.callsPerSecond * (1 - (point.cancelled ?? 0)) * (point.success ?? 0)
    const chart = (name: string, unit: Chart['unit'], ...lines: Line[]) =>
      draw(slot(card, name), { x, wallClock: true, shaded, unit, lines, height: 140 })
    chart(
      'traffic-chart',
      'rate',
      line('succeeded', 'green', succeeded, 'area'),
      line('attempts', 'orange', (point) => point.attemptsPerSecond),
      line('calls', 'blue', (point) => point.callsPerSecond),
    )
    chart(
      'latency-chart',
      'ms',
      line('p99', 'purple', (point) => point.p99Ms),
      line('median', 'blue', (point) => point.p50Ms),
    )
    chart(
      'room-chart',
      'count',
      line('retries left', 'green', (point) => point.budget),
      line('queued calls', 'orange', (point) => point.waiting, 'area'),
    )
  }

  function showTables({ card, points }: View, { servers, recent }: UpstreamStatus, workers: number): void {
    const serverRows = servers.map((server) => {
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
    fill(slot(card, 'servers'), serverRows)

    const reasonRows = (Object.keys(data.reasons) as Reason[])
      .map((reason) => {
        const now = recent.gaveUp[reason] ?? 0
        // The second that is under way has no point yet.
        const charted = points.reduce((sum, { gaveUp }) => sum + (gaveUp[reason] ?? 0), 0)
        return { reason, now, all: Math.max(now, charted) }
      })
      .filter(({ all }) => all > 0)
      .sort((a, b) => b.all - a.all)
      .map(({ reason, now, all }) =>
        make('tr', [
          make('td', [make('b', reason), ' ', make('small', data.reasons[reason])]),
          make('td', count(now), now > 0 && 'bad'),
          make('td', count(all)),
        ]),
      )
    fill(slot(card, 'reasons'), reasonRows)
    slot(card, 'reasons-table').hidden = reasonRows.length === 0
    slot(card, 'no-reasons').hidden = reasonRows.length > 0
  }

  function addView(name: string, open: boolean): View {
    const { content } = document.querySelector('template') as HTMLTemplateElement
    const card = document.importNode(content.firstElementChild as HTMLDetailsElement, true)
    const view = { card: Object.assign(card, { open, id: `upstream-${name}` }), points: [], wasTroubled: false }
    card.addEventListener('toggle', () => card.open && showCharts(view))
    slot(document, 'upstreams').append(card)
    views.set(name, view)
    return view
  }

  function showUpstream(upstream: UpstreamStatus, { at, workers, upstreams }: Status): void {
    const { name, health, recent, history = [] } = upstream
    const view = views.get(name) ?? addView(name, upstreams.length <= OPEN_AT_MOST)
    const { card } = view
    view.points = [...view.points, ...history].filter((point) => point.at > at - data.historySeconds * 1000)
    since = Math.max(since, history.at(-1)?.at ?? 0)
    if (isTroubled(upstream) && !view.wasTroubled) card.open = true
    view.wasTroubled = isTroubled(upstream)
    const traffic = `${rate(recent.callsPerSecond)} calls, ${share(recent.success)} succeed, p99 ${time(recent.p99Ms)}`
    fill(slot(card, 'name'), name)
    fill(slot(card, 'health'), health, TONES[health])
    fill(
      slot(card, 'brief'),
      upstream.findings.join(', ') || (recent.callsPerSecond === 0 ? 'no calls have ended' : traffic),
    )
    showTiles(view, upstream, workers)
    showTables(view, upstream, workers)
    if (card.open) showCharts(view)
  }

  function showVerdict(lines: { headline: string; detail?: string; tone: Tone; link?: string }[]): void {
    const rows = lines.slice(0, LISTED_AT_MOST).map(({ headline, detail = '', tone, link }) => {
      const head = link ? Object.assign(make('a', headline), { href: link }) : make('b', headline)
      return make('div', [head, detail && `: ${detail}`], tone)
    })
    if (lines.length > LISTED_AT_MOST) rows.push(make('div', `and ${lines.length - LISTED_AT_MOST} more`))
    fill(slot(document, 'verdict'), rows, lines[0]?.tone)
    document.title = `${lines[0]?.headline} · stormless`
  }

  function show(status: Status): void {
    const { upstreams, workers, workersConfigured, draining } = status
    for (const [name, { card }] of views) {
      if (workers === 0 || upstreams.some((upstream) => upstream.name === name)) continue
      card.remove()
      views.delete(name)
    }
    for (const upstream of upstreams) showUpstream(upstream, status)

    const lines: Parameters<typeof showVerdict>[0] = upstreams.filter(isTroubled).map(({ name, health, findings }) => ({
      headline: `${name} is ${health}`,
      detail: findings.join(', '),
      tone: TONES[health],
      link: `#upstream-${encodeURIComponent(name)}`,
    }))
    if (draining) lines.unshift({ headline: 'Draining', detail: 'it takes no new connections', tone: 'warn' })
    else if (workers < workersConfigured) {
      lines.unshift({ headline: `${workers} of ${workersConfigured} workers answer`, tone: workers ? 'warn' : 'bad' })
    }
    lines.sort((a, b) => Number(b.tone === 'bad') - Number(a.tone === 'bad'))
    const isIdle = upstreams.every(({ health }) => health === 'idle')
    if (lines.length === 0 && isIdle) lines.push({ headline: 'No calls in the last 10 seconds', tone: 'plain' })
    showVerdict(lines.length > 0 ? lines : [{ headline: 'No upstream is in trouble', tone: 'good' }])

    const minutes = Math.floor((status.at - status.startedAt) / 60_000)
    const about = [
      status.urls.join(', '),
      `${workers} worker${workers === 1 ? '' : 's'}`,
      `${count(status.connections)} connection${status.connections === 1 ? '' : 's'}`,
      `up ${minutes < 120 ? `${minutes} min` : `${Math.floor(minutes / 60)} h`}`,
    ]
    fill(slot(document, 'about'), about.join(' · '))
  }

  async function poll(): Promise<void> {
    const status: Status | undefined = await fetch(`status.json?since=${since}`, {
      signal: AbortSignal.timeout(PATIENCE_MS),
    })
      .then((response) => (response.ok ? response.json() : undefined))
      .catch(() => undefined)
    setTimeout(poll, POLL_MS)
    slot(document, 'upstreams').classList.toggle('stale', !status?.workers)
    if (status) {
      answeredAt = new Date()
      return show(status)
    }
    const detail = answeredAt && `these figures are from ${answeredAt.toLocaleTimeString('en-GB')}`
    showVerdict([{ headline: 'The gateway does not answer', detail, tone: 'bad' }])
  }

  poll()
}
