import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { connect, createServer } from 'node:http2'
import { addAbortSignal, Readable } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { credentials, Metadata, ServerCredentials, status } from '@grpc/grpc-js'
import { describe, expect, onTestFinished, test } from 'vitest'
import { writeCertificate } from '../../../test/support/certificate.ts'
import { gatewayOf, oneRoute } from '../../../test/support/gateway.ts'
import { failing, grpcClient, metadata, serveGrpc, unary } from '../../../test/support/grpc.ts'
import { closedServer } from '../../../test/support/http.ts'
import { scratchFolder } from '../../../test/support/programs.ts'
import { latch, until } from '../../../test/support/waiting.ts'
import { parseConfig } from '../../config/load.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'
import { Counter } from '../admin/counter.ts'
import { STATUS_LABELS } from '../admin/tally.ts'

const backoff = { baseMs: 1, capMs: 1 }

/** Read and Download are safe to repeat. */
function configOf(servers, { upstream = {}, route = {}, ...rest } = {}) {
  const config = oneRoute(servers, { upstream: { protocol: 'http2', ...upstream }, ...rest })
  const common = { upstream: 'app', backoff, name: 'echo', ...route }
  const routes = [
    { regex: '/(Read|Download)$', idempotent: true, ...common },
    { path: '/test.Echo/', ...common },
  ]
  return { routes, ...config, ...(!rest.routes && { routes }) }
}

async function through(servers, settings = {}, options = {}) {
  const gateway = await gatewayOf(configOf(servers, settings), options)
  return Object.assign(gateway, { client: grpcClient(new URL(gateway.url).host) })
}

const failureOf = (call) => call.then(expect.unreachable, (error) => ({ ...error, trailers: error.metadata.getMap() }))
const counts = (servers) => servers.map(({ calls }) => calls.length)
const states = (gateway) => gateway.upstream().replicas.map(({ breaker }) => breaker)

const afterHead = (code) => (call, answer) => {
  call.sendMetadata(new Metadata())
  failing(code)(call, answer)
}
const afterMessage = (code) => (call) => call.write({}, () => failing(code)(call))

test('calls on one connection are shared among the servers', async () => {
  const servers = [await serveGrpc(), await serveGrpc()]
  const gateway = await through(servers)
  for (let sent = 0; sent < 6; sent++) await unary(gateway.client, 'Write')
  expect([counts(servers), gateway.snapshot().connections]).toEqual([[3, 3], 1])
})

test('with TLS on both sides, repeated metadata stays apart in both directions', async () => {
  const tls = writeCertificate(scratchFolder('grpc'), 'app.test')
  const [cert_chain, private_key] = [readFileSync(tls.cert), readFileSync(tls.key)]
  const server = await serveGrpc(
    { Write: (call, answer) => answer(null, { text: call.metadata.get('tag-bin').join('|') }, call.metadata) },
    { credentials: ServerCredentials.createSsl(null, [{ cert_chain, private_key }]) },
  )
  const upstream = { tls: { ca: tls.cert, servername: 'app.test' } }
  const gateway = await gatewayOf(configOf(`https://${server.address}`, { upstream, listen: { address: 0, tls } }))
  const secure = { credentials: credentials.createSsl(cert_chain), 'grpc.ssl_target_name_override': 'app.test' }
  const sent = new Metadata()
  for (const tag of ['a', 'a', 'b']) sent.add('tag-bin', Buffer.from(tag))
  const answer = latch()
  const call = grpcClient(new URL(gateway.url).host, secure).Write({}, sent, (error, note) =>
    answer.open(error ?? note),
  )
  const [{ metadata: trailers }] = await once(call, 'status')
  expect([(await answer).text, trailers.get('tag-bin').join('|')]).toEqual(['a|a|b', 'a|a|b'])
})

describe('one UNAVAILABLE server of two', () => {
  const ways = [
    ['in trailers alone', failing],
    ['after a head', afterHead],
  ]

  test.each(ways)('that says so %s costs no idempotent call, and is ejected', async (_, fails) => {
    const servers = [await serveGrpc({ Read: fails(status.UNAVAILABLE) }), await serveGrpc()]
    const gateway = await through(servers)
    for (let count = 0; count < 40; count++) expect((await unary(gateway.client, 'Read', { count })).count).toBe(count)
    expect(states(gateway)).toEqual(['open', 'closed'])
    expect(servers[1].calls.length).toBe(40)
  })

  test.each(ways)('that says so %s never has its write sent to the other', async (_, fails) => {
    const servers = [await serveGrpc({ Write: fails(status.UNAVAILABLE) }), await serveGrpc()]
    const { client } = await through(servers)
    expect(await failureOf(unary(client, 'Write'))).toMatchObject({
      code: status.UNAVAILABLE,
      details: 'as planned',
      trailers: { 'x-should-retry': 'false', 'grpc-retry-pushback-ms': '-1' },
    })
    expect(counts(servers)).toEqual([1, 0])
  })

  test.each([status.UNAVAILABLE, status.INTERNAL])('is ejected and counted when streams end with %i', async (code) => {
    const servers = [await serveGrpc({ Download: afterMessage(code) }), await serveGrpc()]
    const counter = new Counter()
    const hooks = { onCall: (start) => counter.watch(start), onAccess: (access) => counter.onAccess(access) }
    const gateway = await through(servers, {}, hooks)
    for (let sent = 0; sent < 6; sent++)
      await gateway.client
        .Download({ count: 1 })
        .toArray()
        .catch(() => {})
    expect([counts(servers), states(gateway)]).toEqual([
      [3, 3],
      ['open', 'closed'],
    ])
    await gateway.close(1000)
    const { upstreams, routes } = counter.take().tally
    expect([upstreams.get('app').cut, upstreams.get('app').servers.get(servers[0].url).failures]).toEqual([3, 3])
    expect(routes.get('echo').statuses[STATUS_LABELS.indexOf('5xx')]).toBe(3)
  })
})

test("a caller's own mistake is neither retried nor held against the server", async () => {
  const servers = [await serveGrpc({ Read: failing(status.NOT_FOUND) }), await serveGrpc({ Read: failing(5) })]
  const gateway = await through(servers)
  for (let sent = 0; sent < 8; sent++) expect((await failureOf(unary(gateway.client, 'Read'))).code).toBe(5)
  expect([counts(servers), states(gateway)]).toEqual([
    [4, 4],
    ['closed', 'closed'],
  ])
  await until(() => expect(gateway.accesses[0]).toMatchObject({ status: 200, grpcStatus: 5, complete: true }))
})

test.each([
  ['as often as attempts allows', {}, {}, 3],
  ['not if the server forbids it', { 'grpc-retry-pushback-ms': '-1' }, {}, 1],
  ['not if retryOn leaves out 503', {}, { retryOn: ['error'] }, 1],
])('UNAVAILABLE is retried %s', async (_, trailers, route, calls) => {
  const server = await serveGrpc({ Read: failing(status.UNAVAILABLE, trailers) })
  const { client } = await through(server, { route: { attempts: 3, ...route } })
  expect([(await failureOf(unary(client, 'Read'))).code, server.calls.length]).toEqual([status.UNAVAILABLE, calls])
})

test('a stream that stays open closes the breaker that it probes', async () => {
  const server = await serveGrpc({ Write: failing(status.UNAVAILABLE) })
  const gateway = await through(server, { upstream: { breaker: { failures: 2 } } })
  for (let sent = 0; sent < 2; sent++) await failureOf(unary(gateway.client, 'Write'))
  expect(gateway.upstream().breaker).toBe('open')
  const chat = gateway.client.Chat().on('error', () => {})
  chat.write({})
  await once(chat, 'data')
  expect(gateway.upstream().breaker).toBe('closed')
})

describe("the gateway's own errors are statuses", () => {
  const keys = { store: `sqlite:${scratchFolder('grpc')}/keys.db`, caller: 'authorization' }

  test.each([
    ['no route', { routes: [{ path: '/other', upstream: 'app' }] }, status.UNIMPLEMENTED, 'No route matches'],
    ['a denied address', { route: { access: [{ deny: 'all' }] } }, status.PERMISSION_DENIED, 'not allowed'],
    ['a large message', { route: { maxBodyBytes: 100 } }, status.RESOURCE_EXHAUSTED, 'larger than'],
    ['large metadata', { limits: { headerBytes: 1024 } }, status.RESOURCE_EXHAUSTED, 'headers are too large'],
    ['no answer', { route: { deadlineMs: 50 } }, status.DEADLINE_EXCEEDED, 'took too long|did not answer'],
    ['a forgotten protocol', { upstream: { protocol: 'http1' } }, status.UNAVAILABLE, 'not valid HTTP|broke'],
  ])('%s', async (_, settings, code, details) => {
    const { client } = await through(await serveGrpc({ Write() {} }), settings)
    const call = unary(client, 'Write', { text: 'x'.repeat(200) }, metadata({ pad: 'x'.repeat(2000) }))
    expect(await failureOf(call)).toMatchObject({ code, details: expect.stringMatching(details) })
  })

  test('a server that is down, with why it gave up', async () => {
    const { client } = await through(await closedServer(), { route: { attempts: 2 } })
    expect(await failureOf(unary(client, 'Write'))).toMatchObject({
      code: status.UNAVAILABLE,
      details: 'The upstream refused the connection. (reason: attempts, outcome: not-sent)',
      trailers: { 'proxy-status': 'stormless; error=connection_refused', 'grpc-retry-pushback-ms': '-1' },
    })
  })

  test('a rate limit, with when to come back', async () => {
    const { client } = await through(await serveGrpc(), { route: { rateLimit: { perSecond: 0.01, burst: 0 } } })
    await unary(client, 'Write')
    const { code, trailers } = await failureOf(unary(client, 'Write'))
    expect([code, trailers['grpc-retry-pushback-ms'] > 30_000]).toEqual([status.RESOURCE_EXHAUSTED, true])
  })

  test('a key that the gateway would have to keep', async () => {
    const server = await serveGrpc()
    const { client } = await through(server, { route: { idempotency: keys } })
    const call = unary(client, 'Write', {}, metadata({ 'idempotency-key': 'k', authorization: 'me' }))
    expect([(await failureOf(call)).details, server.calls]).toEqual([expect.stringContaining('cannot keep'), []])
  })

  test.each([
    ['dies', {}, (server) => server.server.forceShutdown(), status.UNAVAILABLE],
    ['falls silent', { idleMs: 300 }, () => {}, status.DEADLINE_EXCEEDED],
  ])('a server that %s in mid-stream', async (_, route, act, code) => {
    const server = await serveGrpc({ Download: (call) => call.write({}) })
    const stream = (await through(server, { route })).client.Download({})
    await once(stream, 'data')
    act(server)
    expect([(await once(stream, 'error'))[0].code, server.calls.length]).toEqual([code, 1])
  })
})

describe('a stream', () => {
  test("is told its caller's deadline and not the route's, on a retry too", async () => {
    const left = []
    const Download = (call) => {
      if (left.push(call.getDeadline() - Date.now()) === 1) failing(status.UNAVAILABLE)(call)
      else call.end()
    }
    const { client } = await through(await serveGrpc({ Download }))
    await client.Download({}, { deadline: Date.now() + 600_000 }).toArray()
    expect(left.map((ms) => Math.round(ms / 60_000))).toEqual([10, 10])
  })

  test.each([
    ['after a message', (stream) => stream.write(Buffer.alloc(5))],
    ['before any', () => {}],
  ])("that its server resets at the caller's deadline, %s, has only run out of time", async (_, begin) => {
    const clock = new VirtualClock()
    const streams = []
    const server = createServer().on('stream', (stream) => streams.push(stream) && begin(stream))
    await once(server.listen(0, '127.0.0.1'), 'listening')
    onTestFinished(() => void server.close())
    const upstream = { breaker: { failures: 1 } }
    const gateway = await through(`http://127.0.0.1:${server.address().port}`, { upstream }, { clock })
    const session = connect(gateway.url)
    onTestFinished(() => session.destroy())
    const head = { ':method': 'POST', ':path': '/test.Echo/Chat', 'content-type': 'application/grpc' }
    const call = session.request({ ...head, 'grpc-timeout': '50m' }).resume()
    const begun = once(call.end(), 'response')
    await until(() => expect(streams.length).toBe(1))
    if (streams[0].headersSent) await begun
    await clock.advance(49)
    addAbortSignal(
      AbortSignal.abort(),
      streams[0].on('error', () => {}),
    )
    await until(() => expect(gateway.accesses[0].grpcStatus).toBe(status.DEADLINE_EXCEEDED))
    expect(gateway.upstream().breaker).toBe('closed')
  })

  test('lives while only the server speaks, and its cancellation reaches the server', async () => {
    const cancelled = latch()
    const Chat = (call) => {
      const ticks = setInterval(() => call.write({}), 20)
      call.on('cancelled', () => cancelled.open(clearInterval(ticks)))
    }
    const chat = (await through(await serveGrpc({ Chat }), { route: { idleMs: 400 } })).client.Chat()
    for (let heard = 0; heard < 30; heard++) await once(chat, 'data')
    chat.on('error', () => {}).cancel()
    await cancelled
  })

  test('to a reader that stops holds up its server, and no other call', async () => {
    let made = 0
    function* notes() {
      for (; made < 500; made++) yield { data: Buffer.alloc(64 * 1024) }
    }
    const { client } = await through(await serveGrpc({ Download: (call) => Readable.from(notes()).pipe(call) }))
    const stream = client.Download({})
    await once(stream, 'readable')
    for (let before = -1; made !== before; await sleep(100)) before = made
    expect(made).toBeLessThan(100)
    expect((await unary(client, 'Read', { text: 'other' })).text).toBe('other')
    expect(await stream.reduce((count) => count + 1, 0)).toBe(500)
  })
})

test('a rolling restart under load loses no call, and runs no write twice', async () => {
  const written = []
  const handlers = { Write: (call, answer) => written.push(call.request.count) && setTimeout(answer, 2, null, {}) }
  const servers = [await serveGrpc(handlers), await serveGrpc(handlers)]
  const { client } = await through(servers, { route: { backoff: undefined } })
  let sent = 0
  let isRolling = true
  const load = ['Read', 'Write'].flatMap((method) =>
    Array.from({ length: 8 }, async () => {
      while (isRolling) await unary(client, method, { count: method === 'Write' ? sent++ : 0 })
    }),
  )
  const roll = async () => {
    for (const index of [0, 1, 0, 1]) {
      await until(() => expect(Math.min(...counts(servers))).toBeGreaterThan(20))
      const { server, port } = servers[index]
      await promisify(server.tryShutdown).call(server)
      await sleep(50)
      servers[index] = await serveGrpc(handlers, { port })
    }
    isRolling = false
  }
  await Promise.all([roll(), ...load])
  expect(written.toSorted((a, b) => a - b)).toEqual([...Array(sent).keys()])
})

test('a server that is killed under load loses no idempotent call', async () => {
  const handlers = { Read: (call, answer) => setTimeout(answer, 5, null, call.request) }
  const servers = [await serveGrpc(handlers), await serveGrpc(handlers)]
  const gateway = await through(servers)
  const caller = async () => {
    for (let count = 0; count < 10; count++) expect((await unary(gateway.client, 'Read', { count })).count).toBe(count)
  }
  const load = Promise.all(Array.from({ length: 16 }, caller))
  await until(() => expect(servers[0].calls.length).toBeGreaterThan(10))
  servers[0].server.forceShutdown()
  await load
  expect(gateway.events.some(({ attempts }) => attempts > 1)).toBe(true)
})

describe('health checks by grpc.health.v1', () => {
  const [SERVING, NOT_SERVING] = [1, 2]

  async function replica(health) {
    const served = Object.assign(await serveGrpc(), { health, asked: [] })
    const check = ({ request }, answer) => {
      served.asked.push(request.subarray(2).toString())
      answer(null, Buffer.from([0x08, served.health]))
    }
    if (health) served.server.register('/grpc.health.v1.Health/Check', check, Buffer.from, Buffer.from, 'unary')
    return served
  }

  test.each([
    [true, ''],
    ['test.Echo', 'test.Echo'],
  ])('with grpc: %s, only a server that is SERVING gets calls', async (grpc, service) => {
    const servers = [await replica(NOT_SERVING), await replica(undefined), await replica(SERVING)]
    const gateway = await through(servers, { upstream: { health: { grpc, intervalMs: 20 } } })
    for (let sent = 0; sent < 4; sent++) await unary(gateway.client, 'Write')
    expect([counts(servers), servers[0].asked[0]]).toEqual([[0, 0, 4], service])
    servers[0].health = SERVING
    await until(() => expect(states(gateway)).toEqual(['closed', 'open', 'closed']))
  })

  test.each([
    [{ health: { grpc: true } }, /needs protocol: http2/],
    [{ protocol: 'http2', health: { grpc: true, path: '/' } }, /either path or grpc/],
    [{ protocol: 'http2', health: { grpc: 'a b' } }, /name of a service/],
    [{ protocol: 'grpc' }, /http2/],
  ])('%j is refused', (upstream, message) => {
    expect(() => parseConfig(oneRoute('http://127.0.0.1:1', { upstream }))).toThrow(message)
  })
})
