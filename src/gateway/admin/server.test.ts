import { spawnSync } from 'node:child_process'
import { expect, test } from 'vitest'
import { command, hasPromtool, promtool, watched } from '../../../test/support/admin.ts'
import { many } from '../../../test/support/engine.ts'
import { ask, oneRoute, open } from '../../../test/support/gateway.ts'
import { faulty, serve } from '../../../test/support/http.ts'
import { until } from '../../../test/support/waiting.ts'
import { seededRandom } from '../../lab/random.ts'

const QUICK = { backoff: { baseMs: 2, capMs: 10 }, deadlineMs: 60_000 }

test.each([1, 2])('in a storm on %i workers, the metrics equal what servers and clients counted', async (workers) => {
  const faults = [
    { kind: 'error', rate: 0.5 },
    { kind: 'drop', rate: 0.2 },
  ]
  const servers = await Promise.all([1, 2].map((seed) => faulty({ faults, random: seededRandom(seed) })))
  const upstream = { connectTimeoutMs: 60_000 }
  const gateway = await command(oneRoute(servers, { admin: 0, workers, upstream, route: QUICK }))
  const answers = []
  await many(20, async (client) => {
    for (let n = 0; n < 50; n++) {
      answers.push(await ask(gateway, '/', { method: n % 5 ? 'GET' : 'POST' }))
      if (client === 0) await gateway.scrape()
    }
  })
  const succeeded = answers.filter(({ status }) => status === 200).length
  const received = servers[0].received + servers[1].received

  const sum = await until(async () => {
    const { sum } = await gateway.scrape()
    expect([sum('stormless_requests_total'), sum('stormless_workers')]).toEqual([1000, workers])
    return sum
  })
  expect(sum('stormless_attempts_total')).toBe(received)
  for (const { url, received } of servers) expect(sum('stormless_server_attempts_total', `${url}"`)).toBe(received)
  expect(sum('stormless_server_failures_total')).toBe(received - succeeded)
  expect(sum('stormless_retries_total')).toBeGreaterThan(30)
  expect(sum('stormless_calls_total', 'success')).toBe(succeeded)
  expect(sum('stormless_give_ups_total')).toBe(1000 - succeeded)
  expect(sum('stormless_give_ups_total', 'budget')).toBeGreaterThan(0)
  expect(sum('stormless_requests_total', '2xx')).toBe(succeeded)
  expect(sum('stormless_call_duration_seconds_bucket', '+Inf')).toBe(1000)
  expect((await gateway.status()).upstreams[0].total).toMatchObject({ calls: 1000, attempts: received })

  await gateway.stop()
  const summaries = gateway.lines.filter(({ event }) => event === 'summary')
  expect(summaries.reduce((total, { results }) => total + results['gave-up'], 0)).toBe(1000 - succeeded)
})

test('no total falls when a worker dies', async () => {
  const gateway = await command(oneRoute(await faulty(), { admin: 0, workers: 2, log: { access: true } }))
  await many(20, () => ask(gateway))
  const countsAll = () => until(async () => expect((await gateway.scrape()).sum('stormless_calls_total')).toBe(20))
  await countsAll()
  process.kill((await gateway.line(({ event }) => event === 'request')).pid, 'SIGKILL')
  await gateway.line(({ msg }) => msg.startsWith('A worker ended'))
  await countsAll()
})

test.skipIf(!hasPromtool())('promtool accepts the metrics, whatever is in a name', async () => {
  const gateway = await watched(oneRoute(await faulty({ script: [503] }), { route: { name: 'a"\\\n}', ...QUICK } }))
  await ask(gateway)
  const { text } = await gateway.scrape()
  const { status, stderr } = spawnSync(promtool, ['check', 'metrics'], { input: text, encoding: 'utf8' })
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' })
  expect(text).toContain('route="a\\"\\\\\\n}"')
})

test('every series is there from the start, and no request adds one', async () => {
  const server = await faulty({ script: [418, 599, 500] })
  const gateway = await watched(oneRoute(server, { route: { path: '/a/' } }))
  const series = async () => (await gateway.scrape()).text.replace(/ \S+$/gm, '')
  const before = await series()
  for (const path of ['/a/1', '/a/2?x', '/a/3', '/b', '/%zz']) {
    await ask(gateway, path, { method: 'PURGE', headers: { host: 'other.test' } })
  }
  expect(await series()).toBe(before)
  const { sum } = await gateway.scrape()
  expect(sum('stormless_requests_total', 'route="",status="4xx"')).toBe(2)
  expect(sum('stormless_calls_total', '"error"')).toBe(2)
})

test('a lost write is an unknown outcome, and a lost read is not', async () => {
  const gateway = await watched(oneRoute(await faulty({ faults: [{ kind: 'drop' }] }), { route: { attempts: 1 } }))
  await ask(gateway)
  await ask(gateway, '/', { method: 'POST' })
  const { sum } = await gateway.scrape()
  expect([sum('stormless_give_ups_total'), sum('stormless_unknown_writes_total')]).toEqual([2, 1])
})

test('the queue shows, and so do clients that leave and responses that break', async () => {
  const upstream = await serve()
  const held = []
  upstream.server.on('request', (_, response) => held.push(response))
  const gateway = await watched(oneRoute(upstream, { upstream: { concurrency: 1 }, route: QUICK }))
  const first = open(gateway).end()
  await until(() => expect(held).toHaveLength(1))
  const queued = [open(gateway).end(), open(gateway).end()]
  await until(async () => expect((await gateway.status()).upstreams).toMatchObject([{ active: 1, waiting: 2 }]))
  expect((await gateway.scrape()).sum('stormless_queued_calls')).toBe(2)

  for (const request of queued) request.destroy()
  await until(async () => expect((await gateway.scrape()).sum('stormless_requests_total', 'none')).toBe(2))
  held[0].write('half')
  await first.response
  held[0].destroy()
  await until(async () => expect((await gateway.scrape()).sum('stormless_broken_responses_total')).toBe(1))
})

test('429 is counted apart from other 4xx', async () => {
  const gateway = await watched(oneRoute(await faulty({ script: [429, 404, 404] }), { route: { attempts: 1 } }))
  for (let n = 0; n < 3; n++) await ask(gateway)
  await until(async () => {
    const { sum } = await gateway.scrape()
    expect([sum('stormless_requests_total', '"429"'), sum('stormless_requests_total', '4xx')]).toEqual([1, 2])
  })
})

test('a client that leaves or stops reading during a response is no fault of the upstream', async () => {
  const upstream = await serve((_, response) => response.write(Buffer.alloc(32 << 20)))
  const gateway = await watched(oneRoute(upstream, { route: { ...QUICK, idleMs: 1000 } }))
  ;(await open(gateway).end().response).destroy()
  ;(await open(gateway).end().response).on('error', () => {})
  await until(async () => expect((await gateway.scrape()).sum('stormless_broken_responses_total')).toBe(2))
  expect((await gateway.scrape()).sum('stormless_cut_responses_total')).toBe(0)
})

test('counts last through a reload, and what it removed goes', async () => {
  const [first, second] = [await faulty(), await faulty()]
  const gateway = await watched(oneRoute(first))
  await ask(gateway)
  await gateway.reload(oneRoute(second, { route: { name: 'new' } }))
  await ask(gateway)
  const { sum, text } = await gateway.scrape()
  expect([sum('stormless_calls_total'), sum('stormless_requests_total', 'new')]).toEqual([2, 1])
  expect(text).not.toContain(`${first.url}"`)
})

test('it is ready while an upstream is down, and alive but not ready while it drains', async () => {
  const upstream = await faulty({ script: [503, 'hang'] })
  const settings = { upstream: { breaker: { failures: 1 } }, route: { ...QUICK, attempts: 1 } }
  const gateway = await watched(oneRoute(upstream, settings))
  const statuses = () => Promise.all(['/healthz', '/readyz'].map(async (path) => (await gateway.get(path)).status))
  await ask(gateway)
  expect((await gateway.status()).upstreams).toMatchObject([{ breaker: 'open', health: 'down' }])
  expect(await statuses()).toEqual([200, 200])

  const request = open(gateway).end()
  await upstream.waitFor(2)
  const closed = gateway.close()
  expect(await statuses()).toEqual([200, 503])
  request.destroy()
  await closed
  await expect(gateway.get('/healthz')).rejects.toThrow()
})

test('the port only reads, and says what it has', async () => {
  const { get } = await watched(oneRoute(await faulty()))
  expect((await get('/metrics', { method: 'POST' })).status).toBe(405)
  expect((await get('/metrics', { method: 'HEAD' })).headers.get('content-type')).toContain('version=0.0.4')
  expect(await (await get('/constructor')).text()).toMatch(/Not found.*\/metrics/)
  expect((await get('/status.json?since=today')).status).toBe(400)
})

test('an admin port in use stops the start', async () => {
  const server = await faulty()
  await expect(watched(oneRoute(server, { admin: server.port }))).rejects.toThrow(/^admin: .*EADDRINUSE/)
})
