import { spawnSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { resolve } from 'node:path'
import { describe, expect, onTestFinished, test } from 'vitest'
import { parse } from 'yaml'
import { hasPromtool, prometheus, promtool, watched } from '../../../test/support/admin.ts'
import { writeFiles } from '../../../test/support/files.ts'
import { oneRoute } from '../../../test/support/gateway.ts'
import { faulty } from '../../../test/support/http.ts'
import { incidents } from '../../../test/support/incidents.ts'
import { launch, onFreePort, terminate } from '../../../test/support/programs.ts'
import { until } from '../../../test/support/waiting.ts'

const FILE = resolve('prometheus/alerts.yml')
const rules = parse(readFileSync(FILE, 'utf8')).groups.flatMap(({ rules }) => rules)
const read = (file) => readFileSync(file, 'utf8')

/** Has promtool check that after 15 minutes of these series exactly these alerts fire, each given as its labels. */
function expectFiring(series, alerts) {
  const input_series = Object.entries(series).map(([name, values]) => ({ series: name, values }))
  const firing = {
    expr: 'group by (alertname, upstream) (ALERTS{alertstate="firing"})',
    eval_time: '15m',
    exp_samples: alerts.map((labels) => ({ labels: `{${labels}}`, value: 1 })),
  }
  const suite = { rule_files: [FILE], tests: [{ interval: '1m', input_series, promql_expr_test: [firing] }] }
  const file = writeFiles({ 'suite.json': JSON.stringify(suite) })
  const { status, stdout, stderr } = spawnSync(promtool, ['test', 'rules', file], { encoding: 'utf8' })
  expect(status, stdout + stderr).toBe(0)
}

/** Each series rises by this much a minute; gauges stand still. */
const BUSY = { calls_total: 600, calls_started_total: 600, attempts_total: 660 }
const SERVER_OUT = { server_breaker_open: 1, server_failures_total: 60 }

test.skipIf(!hasPromtool()).each([
  ['retries within the budget', { ...BUSY, breaker_open: 0, unknown_writes_total: 0 }, undefined],
  ['a quiet upstream with many retries', { calls_total: 6, calls_started_total: 6, attempts_total: 12 }, undefined],
  ['an open breaker with no traffic', { calls_total: 0, breaker_open: 1 }, undefined],
  ['many retries', { ...BUSY, attempts_total: 900 }, 'StormlessAmplificationHigh'],
  ['refused retries', { ...BUSY, give_ups_total: 60 }, 'StormlessBudgetEmpty'],
  ['an open breaker', { ...BUSY, ...SERVER_OUT, breaker_open: 1 }, 'StormlessBreakerOpen'],
  ['one server out', { ...BUSY, ...SERVER_OUT, breaker_open: 0 }, 'StormlessServerOut'],
  [
    'a server that fails its health check, and so gets no request',
    { ...BUSY, ...SERVER_OUT, server_failures_total: 0, breaker_open: 0 },
    'StormlessServerOut',
  ],
  ['calls that are all stuck', { calls_total: 0, stuck_calls: 10 }, 'StormlessSlow'],
  ['a few long polls', { ...BUSY, slow_calls_total: 60, stuck_calls: 30 }, undefined],
  ['lost writes', { ...BUSY, unknown_writes_total: 1 }, 'StormlessUnknownOutcomes'],
])('promtool: %s', (_, series, alert) => {
  const labels = (name) => (name.startsWith('server') ? 'server="a"' : name.startsWith('give') ? 'reason="budget"' : '')
  const entries = Object.entries(series).map(([name, value]) => [
    `stormless_${name}{upstream="app",${labels(name)}}`,
    name.endsWith('_total') ? `0+${value}x20` : `${value}+0x20`,
  ])
  expectFiring(Object.fromEntries(entries), alert ? [`alertname="${alert}",upstream="app"`] : [])
})

const DAY = 86_400
const EXPIRY = 'stormless_certificate_expiry_timestamp_seconds'
const TWO_WORKERS = { stormless_workers_configured: '2x20' }

test.skipIf(!hasPromtool()).each([
  ['all well', { up: '1x20', stormless_workers: '2x20', ...TWO_WORKERS, [EXPIRY]: `${30 * DAY}x20` }, []],
  ["another job's target down", { 'up{job="mail"}': '0x20' }, []],
  ['a gateway that never came up', { 'up{job="stormless"}': '0x20' }, ['GatewayDown']],
  ['a gateway that stopped', { 'up{job="edge"}': '1x5 0x15', 'stormless_workers{job="edge"}': '1x5' }, ['GatewayDown']],
  ['a job with no target left', { 'up{job="edge"}': '1x5', 'stormless_workers{job="edge"}': '1x5' }, ['GatewayDown']],
  ['a pod replaced', { 'up{instance="b"}': '1x20', 'stormless_workers{instance="a"}': '1x5' }, []],
  ['a worker missing', { up: '1x20', stormless_workers: '1x20', ...TWO_WORKERS }, ['WorkersMissing']],
  [
    'a worker that keeps dying',
    { up: '1x20', stormless_workers: '1 2 '.repeat(10), ...TWO_WORKERS },
    ['WorkersMissing'],
  ],
  ['a failed reload', { stormless_last_reload_successful: '1x5 0x15' }, ['ReloadFailed']],
  ['a certificate with 3 days left', { [EXPIRY]: `${3 * DAY}x20` }, ['CertificateExpiring']],
  ['an expired certificate', { [EXPIRY]: '0x20' }, ['CertificateExpiring', 'CertificateExpired']],
])('promtool: %s', (_, series, alerts) => {
  expectFiring(
    series,
    alerts.map((alert) => `alertname="Stormless${alert}"`),
  )
})

describe.skipIf(!hasPromtool())('with real incidents', () => {
  test('each one that the page calls down or degraded has its alerts', async () => {
    const DOWN = ['UpstreamDown', 'CallsFailing']
    const expected = {
      sound: ['healthy'],
      refuses: ['down', ...DOWN, 'BreakerOpen'],
      unavailable: ['down', ...DOWN],
      errs: ['down', ...DOWN],
      flaky: ['degraded', 'CallsFailing'],
      cuts: ['down', ...DOWN],
      hangs: ['degraded', 'Slow'],
      late: ['down', ...DOWN],
      deserted: ['degraded', 'ClientsLeaving'],
      full: ['down', ...DOWN, 'Shedding'],
    }
    const { gateway, play } = await incidents()
    await play()
    await until(async () => {
      const { upstreams } = await gateway.status()
      expect(upstreams.map(({ health }) => health)).toEqual(Object.values(expected).map(([health]) => health))
    })
    // As if each minute brought the same again.
    const samples = [...(await gateway.scrape()).text.matchAll(/^(stormless_\w+)(\{.*\})? (\S+)$/gm)]
    const series = samples.map(([, name, labels = '', value]) => [
      name + labels,
      name.endsWith('_total') ? `0+${value}x20` : `${value}x20`,
    ])
    const alerts = Object.entries(expected).flatMap(([name, [, ...alerts]]) =>
      alerts.map((alert) => `alertname="Stormless${alert}",upstream="${name}"`),
    )
    expectFiring({ ...Object.fromEntries(series), up: '1x20' }, alerts)
  })

  test("every query of the dashboard gets an answer from Prometheus, and the failures' is right", async () => {
    const certificates = [{ file: 'site.pem', expiresAt: Date.now() + DAY * 1000 }]
    const { gateway, play } = await incidents(['sound', 'errs', 'refuses'], { draining: false, certificates })
    const targets = [new URL(gateway.adminUrl).host]
    const scrape_configs = [{ job_name: 'edge', scrape_interval: '1s', static_configs: [{ targets }] }]
    const file = writeFiles({ 'prometheus.yml': JSON.stringify({ rule_files: [FILE], scrape_configs }) })
    const api = await onFreePort(async (port) => {
      const flags = [`--config.file=${file}`, `--storage.tsdb.path=${file}.d`, `--web.listen-address=127.0.0.1:${port}`]
      const child = await launch(prometheus, flags, /ready to receive/)
      onTestFinished(() => terminate(child))
      return `http://127.0.0.1:${port}/api/v1`
    })
    async function query(expr) {
      const filled = expr.replace(/\$(job|upstream)/g, '.*').replaceAll('$__rate_interval', '1m')
      const { data, error } = await (await fetch(`${api}/query?${new URLSearchParams({ query: filled })}`)).json()
      expect(data?.result ?? [], `${expr} ${error}`).not.toEqual([])
      return Object.fromEntries(data.result.map(({ metric, value }) => [metric.upstream, Number(value[1])]))
    }
    await until(() => query('stormless_workers'))
    await play()

    const { panels, templating } = JSON.parse(read('prometheus/dashboard.json'))
    const failing = panels.find(({ title }) => title === 'Calls that fail').targets[0].expr
    await until(async () => expect(await query(failing)).toEqual({ sound: 0, errs: 1, refuses: 1 }))
    const queries = [
      ...panels.flatMap(({ targets }) => targets.map(({ expr }) => expr)),
      ...templating.list.flatMap(({ query }) => /^label_values\((.*), \w+\)$/.exec(query)?.[1] ?? []),
    ]
    expect(queries.length).toBeGreaterThan(20)
    for (const expr of queries) await query(expr)
  })
})

test('the rules use metrics that exist, and the manual explains every alert and metric', async () => {
  const { text } = await (await watched(oneRoute(await faulty()))).scrape()
  const served = text.match(/(?<=^# TYPE )\w+/gm)
  for (const { alert, expr } of rules) {
    expect(served).toEqual(expect.arrayContaining(expr.match(/(?<!:)stormless_\w+/g) ?? []))
    if (alert) expect(read('docs/runbook.md')).toContain(`## ${alert}`)
  }
  for (const name of served) expect(read('docs/reference/monitoring.md')).toContain(`\`${name}\``)
})
