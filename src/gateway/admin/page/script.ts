import type { Draw } from '../../../charts/types.ts'
import type { Status, UpstreamStatus } from '../status.ts'
import type { createCard, PageData } from './card.ts'
import type { createTools, Tone } from './tools.ts'

interface PageParts {
  readonly createTools: typeof createTools
  readonly createCard: typeof createCard
}

/** A line of the banner. */
interface Notice {
  readonly headline: string
  readonly detail?: string
  readonly tone: Tone
  /** The upstream that it links to. */
  readonly upstream?: string
}

/** Runs in the browser, where it arrives as source text. So it may use nothing from outside its own body. */
export function showStatus(draw: Draw, data: PageData, parts: PageParts): void {
  const POLL_MS = 1000
  const PATIENCE_MS = 3000
  const OPEN_AT_MOST = 4
  const LISTED_AT_MOST = 6
  const EXPIRY_WARNING_MS = 7 * 86_400_000
  const tools = parts.createTools(draw)
  const { fill, make, arrange, slot, count, rate, clock } = tools
  const cards = new Map<string, ReturnType<typeof createCard>>()
  /** A link that was made anew each second would lose its focus, and any click that straddled the change. */
  const links = new Map<string, HTMLElement>()
  let since = 0
  let answered: { at: number; heardAt: number } | undefined

  const severity = ({ health }: UpstreamStatus) => ['degraded', 'down'].indexOf(health) + 1
  const counted = (number: number, noun: string) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`

  function linkTo(upstream: string): HTMLElement {
    const link = Object.assign(make('a', ''), { href: `#upstream-${encodeURIComponent(upstream)}` })
    link.addEventListener('click', () => cards.get(upstream)?.unfold())
    const row = make('div', [link, make('span', '')])
    links.set(upstream, row)
    return row
  }

  function showNotices(notices: Notice[]): void {
    const rows = notices.slice(0, LISTED_AT_MOST).map(({ headline, detail, tone, upstream }) => {
      const rest = detail ? `: ${detail}` : ''
      if (upstream === undefined) return make('div', [make('b', headline), rest], tone)
      const row = links.get(upstream) ?? linkTo(upstream)
      fill(row.firstChild as HTMLElement, headline, tone)
      fill(row.lastChild as HTMLElement, rest)
      return row
    })
    if (notices.length > LISTED_AT_MOST) rows.push(make('div', `and ${notices.length - LISTED_AT_MOST} more`))
    const banner = slot(document, 'verdict')
    const unchanged = (row: HTMLElement) => [...banner.children].find((old) => old.isEqualNode(row)) as HTMLElement
    arrange(
      banner,
      rows.map((row) => unchanged(row) ?? row),
    )
    banner.dataset.tone = notices[0]?.tone || 'plain'
    document.title = `${notices[0]?.headline} · stormless`
  }

  function gatewayNotices({ at, draining, workers, workersConfigured, reloadError, certificates }: Status): Notice[] {
    const notices: Notice[] = []
    if (draining) notices.push({ headline: 'Draining', detail: 'it is about to stop', tone: 'warn' })
    else if (workers < workersConfigured) {
      notices.push({ headline: `${workers} of ${workersConfigured} workers answer`, tone: workers ? 'warn' : 'bad' })
    }
    if (reloadError) notices.push({ headline: 'The last reload failed', detail: reloadError, tone: 'warn' })
    for (const { file, expiresAt } of certificates.filter(({ expiresAt }) => expiresAt < at + EXPIRY_WARNING_MS)) {
      const detail = `${file}, ${new Date(expiresAt).toUTCString()}`
      if (expiresAt < at) notices.push({ headline: 'A certificate has expired', detail, tone: 'bad' })
      else notices.push({ headline: 'A certificate expires soon', detail, tone: 'warn' })
    }
    return notices
  }

  function upstreamNotice({ name, health, findings, recent }: UpstreamStatus): Notice {
    const load = `Calls ${rate(recent.callsPerSecond)}, attempts ${rate(recent.attemptsPerSecond)}.`
    const detail = `${findings.join(', ')}. ${load}`
    return { headline: `${name} is ${health}`, detail, tone: data.tones[health], upstream: name }
  }

  function showCards(upstreams: UpstreamStatus[], status: Status): void {
    for (const name of cards.keys()) if (!upstreams.some((upstream) => upstream.name === name)) cards.delete(name)
    const shown = upstreams.map((upstream) => {
      const card = cards.get(upstream.name) ?? parts.createCard(upstream.name, draw, data, tools)
      cards.set(upstream.name, card)
      return { card, upstream }
    })
    arrange(
      slot(document, 'upstreams'),
      shown.map(({ card }) => card.element),
    )
    for (const { card, upstream } of shown) {
      card.show(upstream, status, severity(upstream) > 0, upstreams.length <= OPEN_AT_MOST)
      since = Math.max(since, upstream.history?.at(-1)?.at ?? 0)
    }
  }

  function show(status: Status): void {
    const upstreams = status.upstreams.toSorted((a, b) => severity(b) - severity(a))
    if (status.workers > 0) showCards(upstreams, status)
    const notices = [...gatewayNotices(status), ...upstreams.filter(severity).map(upstreamNotice)]
    notices.sort((a, b) => Number(b.tone === 'bad') - Number(a.tone === 'bad'))
    const calm: Notice = upstreams.every(({ health }) => health === 'idle')
      ? { headline: 'No calls in the last 10 seconds', tone: 'plain' }
      : { headline: 'No upstream is in trouble', tone: 'good' }
    showNotices(notices.length > 0 ? notices : [calm])

    const minutes = Math.floor((status.at - status.startedAt) / 60_000)
    const about = [
      status.urls.join(', '),
      counted(status.workers, 'worker'),
      counted(status.connections, 'connection'),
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
    document.body.classList.toggle('stale', !status?.workers)
    if (status?.workers) answered = { at: status.at, heardAt: Date.now() }
    else if (answered) for (const card of cards.values()) card.showStale(answered.at, Date.now() - answered.heardAt)
    if (status) return show(status)
    const detail = answered && `these figures are from ${clock(answered.at)}`
    showNotices([{ headline: 'The gateway does not answer', detail, tone: 'bad' }])
  }

  poll()
}
