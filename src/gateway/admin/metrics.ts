import { DURATION_BOUNDS_MS } from '../../telemetry/counts.ts'
import type { ServerState, UpstreamState } from './figures.ts'
import type { Ledger } from './ledger.ts'
import type { Overview } from './status.ts'
import {
  emptyRoute,
  emptyServer,
  emptyUpstream,
  type ServerCounts,
  STATUS_LABELS,
  type UpstreamCounts,
} from './tally.ts'

interface MetricValue {
  readonly value: number
  readonly labels?: Record<string, string>
  /** If it is not the family's. */
  readonly metricName?: string
}

type Samples = number | MetricValue[]

const DURATION = 'stormless_call_duration_seconds'

const labelled = (samples: Samples, labels: MetricValue['labels'] = {}): MetricValue[] =>
  typeof samples === 'number'
    ? [{ value: samples, labels }]
    : samples.map((sample) => ({ ...sample, labels: { ...labels, ...sample.labels } }))

const by = (label: string, counts: Record<string, number>): MetricValue[] =>
  Object.entries(counts).map(([key, value]) => ({ value, labels: { [label]: key } }))

const quoted = (text: string) => `"${text.replace(/[\\"]/g, '\\$&').replaceAll('\n', '\\n')}"`

/** In Prometheus's text format, version 0.0.4. */
const family = (type: string) => (name: string, help: string, samples: Samples) => {
  const lines = labelled(samples).map(({ metricName = name, labels = {}, value }) => {
    const pairs = Object.entries(labels).map(([label, text]) => `${label}=${quoted(text)}`)
    return `${metricName}${pairs.length > 0 ? `{${pairs}}` : ''} ${value === Infinity ? '+Inf' : value}\n`
  })
  return `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n${lines.join('')}`
}
const [counter, gauge, histogram] = [family('counter'), family('gauge'), family('histogram')]

function durationSamples({ durations, durationSumsMs, calls }: UpstreamCounts): MetricValue[] {
  let value = 0
  const buckets = durations.map((count, bucket) => {
    const bound = DURATION_BOUNDS_MS[bucket]
    value += count
    return { metricName: `${DURATION}_bucket`, value, labels: { le: bound ? String(bound / 1000) : '+Inf' } }
  })
  return [
    ...buckets,
    { metricName: `${DURATION}_sum`, value: durationSumsMs.reduce((sum, ms) => sum + ms) / 1000 },
    { metricName: `${DURATION}_count`, value: calls },
  ]
}

/** Every series is there from the start, since Prometheus sees no increase in a counter that first appears as 1. */
export function renderMetrics(ledger: Ledger, overview: Overview, routeNames: readonly string[]) {
  const { state, total, startedAt } = ledger
  const upstreams = (read: (counts: UpstreamCounts, state: UpstreamState) => Samples) =>
    [...state.upstreams].flatMap(([upstream, now]) =>
      labelled(read(total.upstreams.get(upstream) ?? emptyUpstream(), now), { upstream }),
    )
  const servers = (read: (counts: ServerCounts, state: ServerState) => number) =>
    upstreams((counts, { servers }) =>
      [...servers].flatMap(([server, now]) =>
        labelled(read(counts.servers.get(server) ?? emptyServer(), now), { server }),
      ),
    )
  const routes = [...new Set([...routeNames, ''])].map((route) => {
    const { statuses, broken } = total.routes.get(route) ?? emptyRoute()
    const byStatus = Object.fromEntries(statuses.map((count, place) => [STATUS_LABELS[place], count]))
    return { requests: labelled(by('status', byStatus), { route }), broken: labelled(broken, { route }) }
  })

  const perUpstream = {
    started: upstreams(({ started }) => started),
    slow: upstreams(({ slow }) => slow),
    stuck: upstreams((_, { stuck }) => stuck),
    cut: upstreams(({ cut }) => cut),
    calls: upstreams(({ results }) => by('result', results)),
    attempts: upstreams(({ attempts }) => attempts),
    retries: upstreams(({ retries }) => retries),
    reasons: upstreams(({ reasons }) => by('reason', reasons)),
    unknown: upstreams(({ unknownWrites }) => unknownWrites),
    openings: upstreams(({ breakerOpenings }) => breakerOpenings),
    open: upstreams((_, { openIn }) => openIn),
    budget: upstreams((_, { budget }) => budget ?? []),
    active: upstreams((_, { active }) => active),
    waiting: upstreams((_, { waiting }) => waiting),
  }
  const perServer = {
    attempts: servers(({ attempts }) => attempts),
    failures: servers(({ failures }) => failures),
    open: servers((_, { openIn }) => openIn),
    active: servers((_, { active }) => active),
  }
  const perRoute = {
    requests: routes.flatMap(({ requests }) => requests),
    broken: routes.flatMap(({ broken }) => broken),
  }
  const expiries = overview.certificates.map(({ file, expiresAt }) => ({ value: expiresAt / 1000, labels: { file } }))

  const families = [
    counter('stormless_calls_started_total', 'Calls to an upstream that have begun.', perUpstream.started),
    counter('stormless_calls_total', 'Calls to an upstream that have ended.', perUpstream.calls),
    counter('stormless_attempts_total', 'Attempts sent.', perUpstream.attempts),
    counter('stormless_retries_total', "Attempts after a call's first, failovers included.", perUpstream.retries),
    counter('stormless_give_ups_total', 'Calls that gave up.', perUpstream.reasons),
    counter('stormless_unknown_writes_total', 'Writes left in doubt by their call.', perUpstream.unknown),
    counter('stormless_cut_responses_total', 'Good answers whose body the upstream broke off.', perUpstream.cut),
    counter('stormless_slow_calls_total', 'Calls that have waited far longer than usual.', perUpstream.slow),
    gauge('stormless_stuck_calls', 'Slow calls that are still waiting.', perUpstream.stuck),
    histogram(DURATION, 'Time until the answer began, with all attempts and waits.', upstreams(durationSamples)),
    counter('stormless_breaker_openings_total', "Times that an upstream's breaker opened.", perUpstream.openings),
    gauge('stormless_breaker_open', "Workers in which an upstream's breaker is open.", perUpstream.open),
    gauge('stormless_budget_retries', 'Retries that the budget could pay for now.', perUpstream.budget),
    gauge('stormless_active_attempts', 'Attempts waiting for an answer.', perUpstream.active),
    gauge('stormless_queued_calls', 'Calls waiting for a slot or for the breaker.', perUpstream.waiting),
    counter('stormless_server_attempts_total', 'Attempts on one server.', perServer.attempts),
    counter('stormless_server_failures_total', 'Attempts on one server that failed.', perServer.failures),
    gauge('stormless_server_breaker_open', "Workers in which a server's breaker is open.", perServer.open),
    gauge('stormless_server_active_attempts', "Attempts waiting for one server's answer.", perServer.active),
    counter('stormless_requests_total', 'Requests from clients that are over.', perRoute.requests),
    counter('stormless_broken_responses_total', 'Responses that began and did not end.', perRoute.broken),
    gauge('stormless_connections', 'Open connections from clients.', state.connections),
    gauge('stormless_replay_bytes', 'Request bodies kept so that they can be sent again.', state.replayBytes),
    gauge('stormless_workers', 'Serving processes that answered.', state.workers),
    counter('stormless_dropped_log_lines_total', 'Lines that standard output did not take.', total.droppedLogLines),
    gauge('stormless_workers_configured', 'Serving processes that there should be.', overview.workersConfigured),
    gauge('stormless_last_reload_successful', '0 if the last reload failed, or else 1.', overview.reloadError ? 0 : 1),
    gauge('stormless_certificate_expiry_timestamp_seconds', 'When a certificate in use ends, since 1970.', expiries),
    counter('process_cpu_seconds_total', 'CPU time of all serving processes.', total.cpuSeconds),
    gauge('process_resident_memory_bytes', 'Resident memory of all serving processes.', state.memoryBytes),
    gauge('process_start_time_seconds', 'When the gateway started, since 1970.', Math.floor(startedAt / 1000)),
  ]
  return { type: 'text/plain; version=0.0.4; charset=utf-8', body: families.join('') }
}
