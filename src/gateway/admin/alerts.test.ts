import { spawnSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { resolve } from 'node:path'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { hasPromtool, promtool, watched } from '../../../test/support/admin.ts'
import { writeFiles } from '../../../test/support/files.ts'
import { oneRoute } from '../../../test/support/gateway.ts'
import { faulty } from '../../../test/support/http.ts'

const FILE = resolve('prometheus/alerts.yml')
const { rules } = parse(readFileSync(FILE, 'utf8')).groups[0]
const read = (file) => readFileSync(file, 'utf8')

/** Each series rises by this much a minute; gauges stand still. */
const BUSY = { calls_total: 600, attempts_total: 660 }
const SERVER_OUT = { server_breaker_open: 1, server_failures_total: 60 }

test.skipIf(!hasPromtool()).each([
  ['retries within the budget', { ...BUSY, breaker_open: 0, unknown_writes_total: 0 }, undefined],
  ['a quiet upstream with many retries', { calls_total: 6, attempts_total: 12 }, undefined],
  ['an open breaker with no traffic', { calls_total: 0, breaker_open: 1 }, undefined],
  ['many retries', { ...BUSY, attempts_total: 900 }, 'StormlessAmplificationHigh'],
  ['refused retries', { ...BUSY, give_ups_total: 60 }, 'StormlessBudgetEmpty'],
  ['an open breaker', { ...BUSY, ...SERVER_OUT, breaker_open: 1 }, 'StormlessBreakerOpen'],
  ['one server out', { ...BUSY, ...SERVER_OUT, breaker_open: 0 }, 'StormlessServerOut'],
  ['lost writes', { ...BUSY, unknown_writes_total: 1 }, 'StormlessUnknownOutcomes'],
])('promtool: %s', (_, series, alert) => {
  const labels = (name) => (name.startsWith('server') ? 'server="a"' : name.startsWith('give') ? 'reason="budget"' : '')
  const input_series = Object.entries(series).map(([name, value]) => ({
    series: `stormless_${name}{upstream="app",${labels(name)}}`,
    values: name.endsWith('_total') ? `0+${value}x20` : `${value}+0x20`,
  }))
  const firing = {
    expr: 'count by (alertname, upstream) (ALERTS{alertstate="firing"})',
    eval_time: '15m',
    exp_samples: alert ? [{ labels: `{alertname="${alert}",upstream="app"}`, value: 1 }] : [],
  }
  const suite = { rule_files: [FILE], tests: [{ interval: '1m', input_series, promql_expr_test: [firing] }] }
  const file = writeFiles({ 'suite.json': JSON.stringify(suite) })
  const { status, stdout, stderr } = spawnSync(promtool, ['test', 'rules', file], { encoding: 'utf8' })
  expect(status, stdout + stderr).toBe(0)
})

test('the rules use metrics that exist, and the manual explains every alert and metric', async () => {
  const { text } = await (await watched(oneRoute(await faulty()))).scrape()
  const served = text.match(/(?<=^# TYPE )\w+/gm)
  for (const { alert, expr } of rules) {
    expect(served).toEqual(expect.arrayContaining(expr.match(/stormless_\w+/g)))
    expect(read('docs/runbook.md')).toContain(`## ${alert}`)
  }
  for (const name of served) expect(read('docs/operations.md')).toContain(`\`${name}\``)
})
