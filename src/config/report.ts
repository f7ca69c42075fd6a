import { BACKOFF_DEFAULTS } from '../engine/backoff.ts'
import { POLICY_DEFAULTS } from '../engine/options.ts'
import { classifyStatus } from '../failures/classify-status.ts'
import { BREAKER_DEFAULTS } from '../limits/breaker.ts'
import { BUDGET_DEFAULTS } from '../limits/budget.ts'
import { formatAddress } from './address.ts'
import { printable } from './error.ts'
import type { Note } from './nginx/notes.ts'
import type { GatewayConfig, Route, UpstreamConfig } from './types.ts'

const PLACES_SHOWN = 3
const RULES_SHOWN = 8
const STATUSES = Array.from({ length: 200 }, (_, index) => 400 + index)
const USUAL_FAILURES = ['error', 'timeout', ...STATUSES.filter((status) => classifyStatus(status, () => undefined))]

/** What `stormless check` prints. It holds no header value and no store's URL, since those may be secrets. */
export function report(config: GatewayConfig, notes: Note[]): string {
  const of = (kind: Note['kind']) => notes.filter((note) => note.kind === kind)
  const listeners = config.listen.map((listener) => formatAddress(listener) + (listener.tls.length > 0 ? ' (TLS)' : ''))
  const sections: [string, string[]][] = [
    ['Listens on', config.admin ? [...listeners, `${formatAddress(config.admin)} (admin)`] : listeners],
    ['Upstreams', Object.entries(config.upstreams).flatMap(([name, upstream]) => describeUpstream(name, upstream))],
    ['Routes', config.routes.flatMap((route) => describeRoute(route, config))],
    ['Differences from nginx', of('difference').flatMap(describeNote)],
    ['Accepted, with no effect here', wrapped(of('tuning').map(({ message }) => message))],
    ['Hazards', [...of('hazard').flatMap(describeNote), ...hazards(config)]],
  ]
  return sections
    .filter(([, lines]) => lines.length > 0)
    .map(([title, lines]) => [title, ...lines.map((line) => `  ${printable(line)}`)].join('\n'))
    .join('\n\n')
}

const duration = (ms: number) => (ms === Infinity ? 'none' : ms < 1000 ? `${ms} ms` : `${ms / 1000} s`)
const row = (label: string, ...parts: unknown[]) => `  ${label.padEnd(12)}${parts.filter(Boolean).join(', ')}`

function describeUpstream(name: string, upstream: UpstreamConfig): string[] {
  const budget = upstream.budget !== false && { ...BUDGET_DEFAULTS, ...upstream.budget }
  const breaker = upstream.breaker !== false && { ...BREAKER_DEFAULTS, ...upstream.breaker }
  const servers = upstream.servers.map(
    ({ url, weight, backup }) => url + (weight > 1 ? ` (weight ${weight})` : '') + (backup ? ' (backup)' : ''),
  )
  return [
    name,
    row('servers', ...servers),
    ...(upstream.hash ? [row('chosen by', upstream.hash)] : []),
    ...(upstream.health ? [row('checked', `every ${duration(upstream.health.intervalMs)}`)] : []),
    row(
      'budget',
      budget ? `${+(budget.ratio * 100).toFixed(2)}% of requests, plus a reserve of ${budget.reserve}` : 'off',
    ),
    breaker
      ? row(
          'breaker',
          `opens after ${breaker.failures} failures in a row`,
          `holds requests for ${duration(breaker.holdMs)}`,
          breaker.cooldownMs !== undefined && `probes every ${duration(breaker.cooldownMs)}`,
        )
      : row('breaker', 'off'),
    row('concurrency', upstream.concurrency ?? (upstream.adaptive === false ? 'no limit' : 'adaptive')),
  ]
}

function describeRoute(route: Route, { upstreams, workers }: GatewayConfig): string[] {
  const path = route.regex === undefined ? (route.exact ?? `${route.path ?? ''}…`) : `~ ${route.regex}`
  const match = route.when ? `${path} by ${Object.keys(route.when).join(' and ')}` : path
  const hosts = route.host.join() === '*' ? '' : `${route.host.join(', ')}  `
  const title = `${hosts}${match}${route.listeners ? ` (on ${route.listeners.join(', ')})` : ''} →`
  const upstream = upstreams[route.upstream ?? '']
  if (route.upstream === undefined || !upstream) return [`${title} ${ownAnswer(route)}`, ...admission(route)]

  const attempts = route.retryOn?.length === 0 ? 1 : (route.attempts ?? POLICY_DEFAULTS.attempts)
  const { baseMs, capMs } = { ...BACKOFF_DEFAULTS, ...route.backoff }
  const each = route.attemptTimeoutMs && `${duration(route.attemptTimeoutMs)} an attempt`
  const lines = [`${title} ${route.upstream}`, ...admission(route), row('deadline', duration(route.deadlineMs), each)]
  if (attempts === 1) return [...lines, row('attempts', '1'), row('worst case', '1× load')]
  return [
    ...lines,
    row(
      'attempts',
      attempts === Infinity ? 'no limit' : attempts,
      `backoff ${duration(baseMs)} doubling to ${duration(capMs)}`,
      route.retryWindowMs && `only within the first ${duration(route.retryWindowMs)}`,
      `layer ${route.layer ?? POLICY_DEFAULTS.layer}`,
    ),
    row('retries on', ...(route.retryOn ?? USUAL_FAILURES)),
    row('writes', writes(route)),
    row('worst case', ...worstCase(attempts, upstream, workers)),
  ]
}

function ownAnswer({ respond, acmeDirectory }: Route): string {
  if (acmeDirectory) return `ACME tokens in ${acmeDirectory}`
  return typeof respond === 'object' ? `answers ${respond.status}` : 'closes the connection'
}

function admission({ rateLimit = [], access }: Route): string[] {
  const rates = rateLimit.map(({ perSecond, key, status }) =>
    row('rate limit', `${+perSecond.toPrecision(3)} a second for each ${key}`, `then ${status}`),
  )
  const rules = access?.map(({ allow, deny }) => (allow ? `allow ${allow}` : `deny ${deny}`))
  if (!rules) return rates
  return [...rates, row('access', ...rules.slice(0, RULES_SHOWN), rules.length > RULES_SHOWN && 'and more')]
}

function writes({ idempotent, idempotency }: Route): string {
  if (idempotent) return 'resent like reads'
  if (idempotency === 'upstream') return 'a POST or PATCH is resent if it has an Idempotency-Key, or never left'
  const keys = idempotency ? `; keys are kept in ${idempotency.store.split(':')[0]}` : ''
  return `a POST or PATCH is resent only if it never left${keys}`
}

function worstCase(attempts: number, { budget, servers }: UpstreamConfig, workers: number): unknown[] {
  if (budget === false) return [attempts === Infinity ? 'unbounded load' : `${attempts}× load`]
  const { ratio, reserve } = { ...BUDGET_DEFAULTS, ...budget }
  return [
    `${+Math.min(attempts, 1 + ratio).toFixed(2)}× load in a lasting outage`,
    `plus a reserve of ${reserve * workers} retries`,
    servers.length > 1 && 'plus failovers to healthy servers',
  ]
}

function describeNote({ message, places }: Note): string[] {
  const more = places.length > PLACES_SHOWN ? ` and ${places.length - PLACES_SHOWN} more` : ''
  return [`- ${message}`, ...(places.length > 0 ? [`    ${places.slice(0, PLACES_SHOWN).join(', ')}${more}`] : [])]
}

const wrapped = (names: string[]) => names.join(', ').match(/\S.{0,98}(,|$)/g) ?? []

function* hazards({ upstreams, routes }: GatewayConfig): Generator<string> {
  for (const [name, { budget, breaker, tls }] of Object.entries(upstreams)) {
    if (budget === false) yield `- ${name} has no budget, so an outage multiplies its load by the number of attempts`
    if (breaker === false) yield `- ${name} has no breaker, so a dead server keeps getting its share of requests`
    if (!tls.verify) yield `- the certificates of ${name} are not verified`
  }
  for (const { name, idempotent, layer, deadlineMs } of routes) {
    if (idempotent) yield `- ${name} is marked idempotent, so a POST to it may run twice`
    if (layer === 'every') yield `- ${name} retries even when a layer below it has, so their attempts multiply`
    if (deadlineMs === Infinity) yield `- ${name} has no deadline, so a hung server holds its requests for ever`
  }
}
