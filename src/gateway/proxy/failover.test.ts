import { once } from 'node:events'
import { createServer } from 'node:net'
import { describe, expect, onTestFinished, test } from 'vitest'
import { ask, frozenGatewayTo, gatewayOf, gatewayTo, oneRoute, open } from '../../../test/support/gateway.ts'
import { closedServer, faulty, serve } from '../../../test/support/http.ts'
import { until } from '../../../test/support/waiting.ts'

const QUICK = { backoff: { baseMs: 1, capMs: 1 } }
const POST = { method: 'POST', body: 'pay' }
const always = (step) => faulty({ script: () => step })

async function statuses(count, send) {
  const seen = []
  for (let index = 0; index < count; index++) seen.push((await send(index)).status)
  return seen
}

describe('writes', () => {
  test('keyless POSTs are never resent, and a server that always answers 503 is ejected', async () => {
    const [bad, good] = [await always(503), await faulty()]
    const gateway = await frozenGatewayTo([bad, good])
    const seen = await statuses(60, () => gateway.clock.advance(2).then(() => ask(gateway, '/', POST)))
    expect(bad.received + good.received).toBe(60)
    expect(seen.filter((status) => status === 503)).toHaveLength(bad.received)
    expect(bad.received).toBe(3)
    expect(gateway.upstream().replicas.map(({ breaker }) => breaker)).toEqual(['open', 'closed'])
  })

  test.each([
    ['gathered', 100_000, {}],
    ['chunked', 100_000, { 'transfer-encoding': 'chunked' }],
    ['too large to keep', 3_000_000, {}],
  ])('a POST body (%s) reaches the second server whole when the first refuses', async (_, size, headers) => {
    const [down, up] = [await closedServer(), await faulty()]
    const gateway = await gatewayTo([down, up])
    expect((await ask(gateway, '/', { method: 'POST', headers, body: Buffer.alloc(size, 7) })).status).toBe(200)
    expect(up.requests).toMatchObject([{ bytes: size, headers: { 'request-attempt': '2' } }])
  })

  test.each(['POST', 'PATCH', 'MERGE'])('%s is not repeated after a 503', async (method) => {
    const [bad, good] = [await always(503), await faulty()]
    const answer = await ask(await gatewayTo([bad, good]), '/', { method })
    expect([answer.status, answer.text, good.received]).toEqual([503, 'error 503', 0])
    expect(answer.headers['x-should-retry']).toBe('false')
  })

  test('a POST on a reused connection that resets is sent once, and its outcome is unknown', async () => {
    const sockets = []
    const server = await serve((request, response) => {
      if (sockets.push(request.socket) === 2) request.socket.resetAndDestroy()
      else response.end()
    })
    const gateway = await gatewayTo(server, { route: QUICK })
    await ask(gateway)
    const answer = await ask(gateway, '/', POST)
    expect(sockets).toHaveLength(2)
    expect(sockets[1]).toBe(sockets[0])
    expect(JSON.parse(answer.text)).toMatchObject({ status: 502, reason: 'unsafe', outcome: 'unknown' })
  })

  test('a PUT is repeated after a 503, but not after the gateway timed it out', async () => {
    const server = await faulty({ script: [503, 200, 'hang'] })
    const put = { method: 'PUT', body: 'x' }
    expect((await ask(await gatewayTo(server, { route: QUICK }), '/', put)).status).toBe(200)
    const impatient = await gatewayTo(server, { route: { ...QUICK, attemptTimeoutMs: 300 } })
    expect((await ask(impatient, '/', put)).status).toBe(504)
    await server.waitFor(3)
    expect(server.received).toBe(3)
  })

  test.each([
    [{}, {}, 1],
    [{ idempotency: 'upstream' }, {}, 2],
    [{ idempotency: 'upstream' }, { connection: 'idempotency-key' }, 1],
    [{ idempotency: 'upstream', dropHeaders: 'key' }, {}, 1],
    [{ idempotent: true }, {}, 2],
  ])('a keyed POST on a route with %j and headers %j is sent %i times', async (route, headers, times) => {
    const server = await faulty({ script: [503] })
    const gateway = await gatewayTo(server, { route: { ...QUICK, ...route } })
    const answer = await ask(gateway, '/', { ...POST, headers: { 'idempotency-key': 'k', ...headers } })
    expect(server.requests.map(({ body }) => `${body}`)).toEqual(Array(times).fill('pay'))
    // A caller that holds a key can repeat what the gateway could not.
    expect(answer.headers['x-should-retry']).toBeUndefined()
  })

  test('a request given up while it was connecting is never sent', async () => {
    const connections = []
    const silent = createServer((socket) => connections.push(socket.resume())).listen(0, '127.0.0.1')
    await once(silent, 'listening')
    onTestFinished(() => void silent.close())
    // The TLS handshake never ends.
    const gateway = await gatewayTo(`https://127.0.0.1:${silent.address().port}`, { route: { deadlineMs: 200 } })
    expect(JSON.parse((await ask(gateway, '/', POST)).text)).toMatchObject({ status: 504, outcome: 'not-sent' })
    await until(() => expect(connections.map(({ destroyed }) => destroyed)).toEqual([true]))

    const good = await faulty()
    const servers = [`https://127.0.0.1:${silent.address().port}`, good]
    expect((await ask(await gatewayTo(servers, { upstream: { connectTimeoutMs: 200 } }), '/', POST)).status).toBe(200)
    expect(good.received).toBe(1)
  })
})

describe('replicas', () => {
  test('nothing is lost when every server fails for 300 ms', async () => {
    const servers = [await faulty(), await faulty()]
    const gateway = await gatewayTo(servers, { route: { attempts: 20 } })
    for (const server of servers) await server.play({ kind: 'error' })
    const answers = Promise.all(Array.from({ length: 8 }, () => ask(gateway)))
    await servers[1].waitFor(4)
    for (const server of servers) await server.play({ kind: 'error', forMs: 300 })
    expect((await answers).map(({ status }) => status)).toEqual(Array(8).fill(200))
  })

  test('three hung servers share one deadline', async () => {
    const servers = [await always('hang'), await always('hang'), await always('hang')]
    const gateway = await gatewayTo(servers, { route: { deadlineMs: 1000 } })
    const answer = await ask(gateway)
    expect(answer.status).toBe(504)
    expect(answer.headers['proxy-status']).toBe('stormless; error=http_response_timeout')
    expect(gateway.events).toMatchObject([{ reason: 'deadline', attempts: 1 }])
    expect(gateway.events[0].durationMs).toBeGreaterThanOrEqual(999)
  })

  test('traffic moves away from a hung server within a few requests', async () => {
    const [hung, good] = [await always('hang'), await faulty()]
    const gateway = await frozenGatewayTo([hung, good])
    for (let sent = 1; sent <= 60; sent++) {
      open(gateway).end()
      await until(() => expect(hung.received + gateway.accesses.length).toBe(sent))
      await gateway.clock.advance(20)
    }
    expect(hung.received).toBeLessThanOrEqual(3)
  })

  test('with attemptTimeoutMs every GET gets past a hung server', async () => {
    const hung = await always('hang')
    const gateway = await frozenGatewayTo([hung, await faulty()], { route: { attemptTimeoutMs: 300 } })
    const answers = Promise.all(Array.from({ length: 20 }, () => ask(gateway)))
    await until(() => expect(hung.received + gateway.accesses.length).toBe(20))
    expect(hung.received).toBeGreaterThan(0)
    await gateway.clock.advance(300)
    expect((await answers).map(({ status }) => status)).toEqual(Array(20).fill(200))
  })

  test.each([
    ['drops connections', 'drop'],
    ['answers 502', 502],
    [
      'has given up on its own dependency',
      { kind: 'error', headers: { 'x-should-retry': 'false', 'retry-later': 'true' } },
    ],
  ])('every GET succeeds beside a server that %s, and it loses its traffic', async (_, step) => {
    const bad = await always(step)
    const gateway = await gatewayTo([bad, await faulty()])
    expect(await statuses(100, () => ask(gateway))).toEqual(Array(100).fill(200))
    expect(gateway.upstream().replicas[0].breaker).toBe('open')
    expect(gateway.upstream().budget).toBe(30)
  })

  test('weights share the traffic, and a backup gets it only when the others fail', async () => {
    const [heavy, light, spare] = [await faulty(), await faulty(), await faulty()]
    const servers = [{ url: heavy.url, weight: 3 }, light.url, { url: spare.url, backup: true }]
    const gateway = await gatewayTo([], { upstream: { servers } })
    await statuses(40, () => ask(gateway))
    expect([heavy.received, light.received, spare.received]).toEqual([30, 10, 0])
    await Promise.all([heavy, light].map((server) => server.play({ kind: 'restart' })))
    expect(await statuses(5, () => ask(gateway))).toEqual(Array(5).fill(200))
    expect(spare.received).toBe(5)
  })

  test('each address of a name is a replica, and they follow the name as it changes', async () => {
    const server = await faulty()
    const url = `http://orders.test:${server.port}`
    let addresses = ['127.0.0.1']
    let lookups = 0
    const resolve = async () => (++lookups && addresses.length > 0 ? addresses : Promise.reject(new Error('SERVFAIL')))
    const settings = { upstream: { dnsRefreshMs: 10 }, route: { requestHeaders: { host: '' } } }
    const gateway = await gatewayOf(oneRoute(url, settings), { resolve })
    const names = () => gateway.upstream().replicas.map(({ name }) => name)
    expect((await ask(gateway)).status).toBe(200)
    expect(server.requests[0].headers.host).toBe(`orders.test:${server.port}`)

    addresses = ['127.0.0.1', '::1']
    await until(() => expect(names()).toEqual([`${url} (127.0.0.1)`, `${url} (::1)`]))
    addresses = ['127.0.0.1']
    await until(() => expect(names()).toHaveLength(1))
    addresses = []
    lookups = 0
    await until(() => expect(lookups).toBeGreaterThan(1))
    expect((await ask(gateway)).status).toBe(200)
  })

  test('with its breaker open the gateway answers by itself, and names no address', async () => {
    const down = await closedServer()
    const breaker = { failures: 1, holdMs: 0, cooldownMs: 60_000 }
    const gateway = await gatewayTo(down, { upstream: { breaker } })
    const [first, second] = [await ask(gateway), await ask(gateway)]
    expect([first.status, first.headers['proxy-status']]).toEqual([502, 'stormless; error=connection_refused'])
    expect(second.headers).toMatchObject({ 'content-type': 'application/problem+json', 'x-should-retry': 'false' })
    expect(Number(second.headers['retry-after'])).toBeGreaterThan(1)
    expect(JSON.parse(second.text)).toMatchObject({ status: 503, reason: 'breaker-open', outcome: 'not-sent' })
    expect(JSON.stringify([first.headers, first.text, second.text])).not.toMatch(new RegExp(`127.0.0.1|${down.port}`))
  })
})

describe('after X-Should-Retry: false', () => {
  const FINAL = { kind: 'error', headers: { 'x-should-retry': 'false' } }
  const FOR_NOW = { kind: 'error', headers: { ...FINAL.headers, 'retry-later': 'true' } }

  test.each([
    ['stays put', FINAL, 503],
    ['fails over if it may come again', FOR_NOW, 200],
  ])('a write %s', async (_, step, status) => {
    const gateway = await gatewayTo([await always(step), await faulty()])
    expect((await ask(gateway, '/', { method: 'PUT' })).status).toBe(status)
  })

  test.each([503, FOR_NOW])("another server's failure (%j) does not bring a read back", async (step) => {
    const first = await always(FINAL)
    const { headers } = await ask(await frozenGatewayTo([first, await always(step)]))
    expect([first.received, headers['x-should-retry']]).toEqual([1, 'false'])
    expect(headers['retry-later']).not.toBe('true')
  })
})

describe('what is retried', () => {
  test.each([
    [undefined, 500, 500, 1],
    [undefined, 504, 200, 2],
    [[500], 500, 200, 2],
    [[404], 404, 200, 2],
    [['error'], 503, 503, 1],
    [['error'], 'drop', 200, 2],
    [['timeout'], 'drop', 502, 1],
  ])('retryOn %j meets %s: %i after %i attempts', async (retryOn, step, status, attempts) => {
    const server = await faulty({ script: [step] })
    const answer = await ask(await gatewayTo(server, { route: { ...QUICK, retryOn } }))
    expect([answer.status, server.received]).toEqual([status, attempts])
  })

  test('a timeout that retryOn leaves out gets 504 at once', async () => {
    const gateway = await gatewayTo([await always('hang'), await faulty()], {
      route: { retryOn: ['error'], attemptTimeoutMs: 50 },
    })
    expect((await ask(gateway)).status).toBe(504)
  })

  test('a failure after retryWindowMs is not retried', async () => {
    const slow = await serve((_, response) => setTimeout(() => response.writeHead(503).end(), 50))
    expect((await ask(await gatewayTo([slow, await faulty()], { route: { retryWindowMs: 10 } }))).status).toBe(503)
  })

  test('an answer that is not HTTP gets 502', async () => {
    const server = await serve((request) => request.socket.end('SSH-2.0\r\n\r\n'))
    const answer = await ask(await gatewayTo(server))
    expect([answer.status, answer.headers['proxy-status']]).toEqual([502, 'stormless; error=http_protocol_error'])
  })

  test('the last answer comes back whole, and those before it leave no connection open', async () => {
    const body = Buffer.alloc(1 << 20, 'e')
    const server = await serve((_, response) => response.writeHead(503).end(body))
    const answer = await ask(await gatewayTo(server, { route: QUICK }))
    expect([answer.status, answer.bytes.equals(body), server.connections]).toEqual([503, true, 5])
    await until(() => expect(server.sockets.size).toBeLessThanOrEqual(1))
  })
})
