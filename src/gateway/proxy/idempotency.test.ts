import { request } from 'node:http'
import { text } from 'node:stream/consumers'
import pg from 'pg'
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { closedServer, faulty, serve } from '../../../test/support/http.ts'
import { hasPostgres, startPostgres } from '../../../test/support/postgres.ts'
import { hasRedis, startRedis } from '../../../test/support/redis.ts'
import { startRelay } from '../../../test/support/relay.ts'
import { durableBackends } from '../../../test/support/stores.ts'
import { EVENTUALLY, latch, until } from '../../../test/support/waiting.ts'
import { parseConfig } from '../../config/load.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'
import { guard } from '../../node.ts'
import { startGateway } from '../gateway.ts'

const configOf = (server, idempotency, route?) =>
  parseConfig({
    listen: 0,
    upstreams: { pay: { servers: [server] } },
    routes: [
      {
        path: '/',
        upstream: 'pay',
        idempotency: { caller: ['authorization'], storeTimeoutMs: 30_000, ...idempotency },
        ...route,
      },
    ],
  })

async function start(config, options?) {
  const gateway = await startGateway(config, options)
  onTestFinished(() => gateway.close(0))
  const ownKey = crypto.randomUUID()
  const post = ({ path = '/pay', key = ownKey, token = 'ann', headers = {}, ...init } = {}) =>
    fetch(gateway.url + path, {
      method: 'POST',
      body: 'amount=5',
      headers: { ...(key && { 'idempotency-key': key }), ...(token && { authorization: token }), ...headers },
      ...init,
    })
  return { gateway, post, key: ownKey }
}

const problemOf = async (response) => `${response.status} ${(await response.json()).type?.split(':').at(-1)}`

for (const backend of durableBackends) {
  describe.skipIf(!backend.available)(backend.name, () => {
    let store
    beforeAll(async () => {
      const { url, stop } = await backend.start()
      store = url
      return stop
    })

    async function setUp(answer, idempotency?, route?) {
      const handler = vi.fn(answer)
      const config = configOf((await serve(handler)).url, { store, ...idempotency }, route)
      return { handler, config, ...(await start(config)) }
    }
    const echo = async (req, res) =>
      res.writeHead(201, { 'set-cookie': ['a=1', 'b=2'], link: 'x' }).end(await text(req))

    test('replays to the same caller, across a reload and on another gateway', async () => {
      const { handler, config, gateway, post, key } = await setUp(echo)
      const first = await post()
      expect([first.headers.getSetCookie(), await first.text()]).toEqual([['a=1', 'b=2'], 'amount=5'])
      await gateway.reload(config)
      for (const again of [await post(), await (await start(config)).post({ key })]) {
        expect([again.status, await again.text(), again.headers.getSetCookie()]).toEqual([201, 'amount=5', []])
        expect(Object.fromEntries(again.headers)).toMatchObject({ link: 'x', 'idempotent-replayed': 'true' })
      }
      expect(handler).toHaveBeenCalledTimes(1)
    })

    test('refuses another caller, another request, no caller and a body past the cap', async () => {
      const { handler, post } = await setUp(echo, { maxRequestBytes: 10, required: true })
      await post()
      for (const other of [{ token: 'bob' }, { path: '/refund' }, { body: 'amount=6' }]) {
        expect(await problemOf(await post(other))).toBe('422 mismatch')
      }
      expect(await problemOf(await post({ token: '' }))).toBe('400 caller-missing')
      expect(await problemOf(await post({ key: '' }))).toBe('400 key-missing')
      expect((await post({ key: 'big', body: 'x'.repeat(11) })).status).toBe(413)
      expect(handler).toHaveBeenCalledTimes(1)
    })

    test('a large body is kept and counted, and while it fills the shared room only small ones join it', async () => {
      const [arrived, finish] = [latch(), latch()]
      const { gateway, config, handler, post } = await setUp((req, res) => {
        arrived.open()
        finish.then(() => echo(req, res))
      })
      await gateway.reload({ ...config, limits: { ...config.limits, totalReplayBytes: 0 } })
      const body = 'x'.repeat(600_000)
      const response = post({ body })
      await arrived
      expect(gateway.snapshot().replayBytes).toBeGreaterThanOrEqual(body.length)
      const second = { key: crypto.randomUUID(), body: 'y'.repeat(20_000) }
      const refused = await post(second)
      expect([refused.status, refused.headers.get('retry-after')]).toEqual([503, '1'])
      const small = post({ key: crypto.randomUUID() })
      await until(() => expect(handler).toHaveBeenCalledTimes(2))
      finish.open()
      expect([await (await response).text(), await (await small).text()]).toEqual([body, 'amount=5'])
      expect(await (await post(second)).text()).toBe(second.body)
      expect(gateway.snapshot().replayBytes).toBe(0)
    })

    test("past its deadline it answers 504, and records the upstream's answer", async () => {
      const finish = latch()
      const slow = (_req, res) => finish.then(() => res.end('paid'))
      const { handler, post } = await setUp(slow, {}, { deadlineMs: 200 })
      let late
      // On a slow machine the deadline can pass before the request has left.
      do late = await post()
      while ((await late.json()).outcome === 'not-sent')
      expect([late.status, late.headers.get('x-should-retry')]).toEqual([504, null])
      expect(await problemOf(await post())).toBe('409 running')
      finish.open()
      await expect.poll(async () => (await post()).text(), EVENTUALLY).toBe('paid')
      expect(handler).toHaveBeenCalledTimes(1)
      expect(handler.mock.calls[0][0].headers).not.toHaveProperty('request-timeout-ms')
    })

    test('a drain waits for a keyed request whose client has left', async () => {
      const [started, finish] = [latch(), latch()]
      const { config, gateway, post, key } = await setUp((_req, res) => {
        started.open()
        finish.then(() => res.end('paid'))
      })
      const leaving = new AbortController()
      post({ signal: leaving.signal }).catch(() => {})
      await started
      leaving.abort()
      const closed = gateway.close(30_000)
      await expect.poll(() => gateway.snapshot().connections, EVENTUALLY).toBe(0)
      finish.open()
      await closed
      expect(await (await (await start(config)).post({ key })).text()).toBe('paid')
    })

    test.each([
      ['before', (req) => req.socket.destroy()],
      ['during', (req, res) => res.write('half', () => req.socket.destroy())],
    ])('a connection lost %s the answer leaves the outcome unknown', async (_, answer) => {
      const { handler, post } = await setUp(answer, { leaseMs: 50 })
      expect((await post()).status).toBe(502)
      expect(await problemOf(await post())).toBe('500 outcome-unknown')
      expect(handler).toHaveBeenCalledTimes(1)
    })

    test('an upstream\'s 503 is not resent, and is replayed with "do not retry"', async () => {
      const { handler, post } = await setUp((_req, res) => res.writeHead(503).end())
      for (const each of [await post(), await post()]) {
        expect([each.status, each.headers.get('x-should-retry')]).toEqual([503, 'false'])
      }
      expect(handler).toHaveBeenCalledTimes(1)
    })

    test('an Overloaded answer does not free the key, since a handler may pass one on after its write', async () => {
      const below = await faulty({ faults: [{ kind: 'error', headers: { overloaded: 'true' } }] })
      const { handler, post } = await setUp(async (_req, res) => {
        const shed = await fetch(below.url)
        res.writeHead(shed.status, { overloaded: shed.headers.get('overloaded') }).end(await shed.text())
      })
      expect((await post()).headers.get('overloaded')).toBe('true')
      expect((await post()).headers.get('idempotent-replayed')).toBe('true')
      expect(handler).toHaveBeenCalledTimes(1)
    })

    test('a request that the gateway sheds frees its key', async () => {
      const finish = latch()
      const handler = vi.fn((_req, res) => finish.then(() => res.end('paid')))
      const config = configOf((await serve(handler)).url, { store })
      config.upstreams.pay.concurrency = 1
      const clock = new VirtualClock()
      const { gateway, post } = await start(config, { clock })
      const first = post({ key: crypto.randomUUID() })
      await until(() => expect(handler).toHaveBeenCalled())
      const queued = post()
      await until(() => expect(gateway.snapshot().upstreams[0].waiting).toBe(1))
      await clock.advance(12_000)
      expect((await queued).headers.get('overloaded')).toBe('true')
      finish.open()
      expect([await (await first).text(), await (await post()).text()]).toEqual(['paid', 'paid'])
    })

    test('a request that never left frees its key', async () => {
      const upstream = await closedServer()
      const { post } = await start(configOf(upstream.url, { store }, { attempts: 1 }))
      expect((await post()).status).toBe(502)
      await upstream.play()
      expect((await post()).status).toBe(200)
    })

    test('an answer past the cap arrives whole, and is not asked for again', async () => {
      const body = crypto.randomUUID().repeat(100_000)
      const { handler, post } = await setUp((_req, res) => res.end(body), { maxResponseBytes: 1000 })
      expect((await (await post()).text()) === body).toBe(true)
      await expect.poll(async () => problemOf(await post()), EVENTUALLY).toBe('410 not-kept')
      expect(handler).toHaveBeenCalledTimes(1)
    })
  })
}

test.each(['postgres', 'redis'])('with %s down it starts, and refuses only keyed requests', async (scheme) => {
  vi.spyOn(console, 'error').mockImplementation(() => {})
  const { url } = await serve((_req, res) => res.end())
  const { post } = await start(configOf(url, { store: `${scheme}://127.0.0.1:${(await closedServer()).port}` }))
  expect(await problemOf(await post())).toBe('503 store-down')
  expect((await post({ key: '' })).status).toBe(200)
})

test.skipIf(!hasRedis())('it does not start on a Redis that may forget, unless that is allowed', async () => {
  const redis = await startRedis({ args: ['--appendonly', 'no'] })
  onTestFinished(redis.stop)
  const { url } = await serve((_req, res) => res.end())
  await expect(startGateway(configOf(url, { store: redis.url }))).rejects.toThrow('appendonly yes')
  const { post } = await start(configOf(url, { store: redis.url, allowLoss: true }))
  expect((await post()).status).toBe(200)
})

test.skipIf(!hasRedis())(
  'after a failover it finds the new primary, and records the answer that was on its way',
  async () => {
    vi.spyOn(console, 'error').mockImplementation(() => {})
    const [first, second] = await Promise.all([startRedis({ args: ['--repl-diskless-sync-delay', '0'] }), startRedis()])
    const name = await startRelay(first.port)
    onTestFinished(() => Promise.all([name.stop(), first.stop(), second.stop()]))
    const finish = latch()
    const handler = vi.fn((_req, res) => finish.then(() => res.end('paid')))
    const { post } = await start(configOf((await serve(handler)).url, { store: `redis://127.0.0.1:${name.port}` }))
    const running = post()
    await until(() => expect(handler).toHaveBeenCalled())

    await second.command('replicaof', '127.0.0.1', first.port)
    await until(async () => expect(await second.command('dbsize')).toBe('1'))
    await second.command('replicaof', 'no', 'one')
    await first.command('replicaof', '127.0.0.1', second.port)
    name.target.port = second.port
    finish.open()

    expect(await (await running).text()).toBe('paid')
    await expect.poll(async () => (await post()).text(), EVENTUALLY).toBe('paid')
    expect(handler).toHaveBeenCalledTimes(1)
  },
)

test.skipIf(!hasPostgres())('a drain frees the keys whose claims the store took too late', async () => {
  vi.spyOn(console, 'error').mockImplementation(() => {})
  const postgres = await startPostgres()
  const locker = new pg.Client(postgres.url)
  onTestFinished(() => locker.end().then(postgres.stop))
  const { url } = await serve((_req, res) => res.end('paid'))
  const { gateway, post } = await start(configOf(url, { store: postgres.url, storeTimeoutMs: 500 }))
  await locker.connect()
  await locker.query('BEGIN; LOCK TABLE stormless_keys')
  const refusals = await Promise.all(['a', 'b', 'c'].map(async (key) => problemOf(await post({ key }))))
  expect(new Set(refusals)).toEqual(new Set(['503 store-down']))
  const closed = gateway.close(30_000)
  await expect.poll(() => gateway.snapshot().connections, EVENTUALLY).toBe(0)
  await locker.query('COMMIT')
  await closed
  expect((await locker.query('SELECT FROM stormless_keys')).rowCount).toBe(0)
})

describe("a refusal by the upstream's guard", () => {
  let store
  beforeAll(async () => {
    const { url, stop } = await durableBackends[0].start()
    store = url
    return stop
  })

  /** A service whose one slot is taken until `free` is called. */
  async function fullService() {
    const [taken, finish] = [latch(), latch()]
    const guarded = guard({ concurrency: 1 })
    const hurried = guard({ deadlineMs: 100 })
    const handler = vi.fn((res) => res.end('paid'))
    const { url } = await serve((req, res) => {
      if (req.url === '/slow') return guarded(req, res, () => taken.open() ?? finish.then(() => res.end()))
      return hurried(req, res, () => guarded(req, res, () => handler(res)))
    })
    const slow = fetch(`${url}/slow`)
    await taken
    const free = () => finish.open() ?? slow
    onTestFinished(free)
    return { url, handler, free }
  }

  test.each([{}, { requestHeaders: { host: '' } }])('frees the key, on a route with %o', async (route) => {
    const { url, handler, free } = await fullService()
    const { post } = await start(configOf(url, { store }, route))
    const { status, headers } = await post()
    expect(status).toBeGreaterThanOrEqual(503)
    expect([headers.get('not-started'), handler.mock.calls.length]).toEqual([null, 0])
    if (status === 503) expect(headers.get('x-should-retry')).toBe(null)
    await free()
    await expect.poll(async () => (await post()).text(), EVENTUALLY).toBe('paid')
    expect(handler).toHaveBeenCalledTimes(1)
  })

  test.each([
    ['a service with no guard that copies every header but Host', (_req, _res, next) => next(), ['host']],
    ['a guarded service that copies every header', guard(), []],
  ])('does not free it when it is passed on by %s', async (_, before, dropped) => {
    const below = await fullService()
    const wrote = vi.fn()
    const { url } = await serve((req, res) =>
      before(req, res, () => {
        wrote()
        const headers = Object.fromEntries(Object.entries(req.headers).filter(([name]) => !dropped.includes(name)))
        const passOn = (answer) => answer.pipe(res.writeHead(answer.statusCode, answer.headers))
        req.pipe(request(below.url + req.url, { method: 'POST', headers }, passOn))
      }),
    )
    const { post } = await start(configOf(url, { store }))
    expect((await post()).status).toBeGreaterThanOrEqual(503)
    expect((await post()).headers.get('idempotent-replayed')).toBe('true')
    expect(wrote).toHaveBeenCalledTimes(1)
  })
})
