import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { buffer } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import { ask, dial, frozenGatewayTo, gatewayTo, open, read } from '../../../test/support/gateway.ts'
import { faulty, serve } from '../../../test/support/http.ts'
import { until } from '../../../test/support/waiting.ts'

const QUICK = { backoff: { baseMs: 1, capMs: 1 } }
const CHUNKED = { 'transfer-encoding': 'chunked' }
const MIB = Buffer.alloc(1 << 20)
const TOTAL_MIB = 96

/** Writes until the other side has stopped taking it. `finish` writes the rest. */
async function fill(stream) {
  let written = 0
  const finish = (async () => {
    for (; written < TOTAL_MIB; written++) if (!stream.write(MIB)) await once(stream, 'drain')
    stream.end()
  })()
  for (let before = -1; before < written; await sleep(200)) before = written
  return { written, finish }
}

async function count(stream) {
  let bytes = 0
  for await (const chunk of stream) bytes += chunk.length
  return bytes
}

describe('replay', () => {
  async function put(size, headers, limits) {
    const bodies = []
    const server = await serve(async (request, response) => {
      response.writeHead(bodies.push(await buffer(request)) === 1 ? 503 : 200).end()
    })
    const gateway = await gatewayTo(server, { route: QUICK, limits })
    const body = randomBytes(size)
    const { status } = await ask(gateway, '/', { method: 'PUT', headers, body })
    expect(bodies.every((received) => received.equals(body))).toBe(true)
    expect(gateway.snapshot().replayBytes).toBe(0)
    return [status, bodies.length]
  }

  describe.each([{}, CHUNKED])('with headers %j', (headers) => {
    test.each([0, 1, 1 << 20])('a body of %i bytes is sent again, the same', async (size) => {
      expect(await put(size, headers)).toEqual([200, 2])
    })

    test('a larger one is sent once, whole', async () => {
      expect(await put((1 << 20) + 1, headers)).toEqual([503, 1])
    })

    test('so is one that finds the shared room full', async () => {
      expect(await put(500_000, headers, { totalReplayBytes: 100_000 })).toEqual([503, 1])
    })
  })

  test('a body that needs no room, since it came at once, still arrives whole', async () => {
    const server = await faulty()
    await ask(await gatewayTo(server, { limits: { totalReplayBytes: 0 } }), '/', { method: 'POST', body: 'tiny' })
    expect(`${server.requests[0].body}`).toBe('tiny')
  })

  test('a failure in the middle of an upload moves all of it to another server', async () => {
    const early = await serve((_, response) => response.writeHead(503).end())
    const good = await faulty()
    const request = open(await gatewayTo([early, good]), '/', { method: 'PUT' })
    request.write('first ')
    await until(() => expect(good.received).toBe(1))
    expect((await request.end('second').response).statusCode).toBe(200)
    expect(`${good.requests[0].body}`).toBe('first second')
  })

  test('a client that leaves frees its room, and its half of a body never looks whole', async () => {
    const server = await faulty()
    const gateway = await gatewayTo(server)
    const requests = [CHUNKED, { 'content-length': 5000 }].map((headers) =>
      open(gateway, '/', { method: 'PUT', headers }),
    )
    for (const request of requests) request.write(Buffer.alloc(1000))
    await until(() => expect([gateway.snapshot().replayBytes, server.received]).toEqual([2000, 1]))
    for (const request of requests) request.destroy()
    await until(() => expect(gateway.accesses).toHaveLength(2))
    expect([gateway.snapshot().replayBytes, gateway.upstream().active, server.requests]).toEqual([0, 0, []])
  })
})

describe('uploads', () => {
  test('one that the upstream does not read is not taken from the client', async () => {
    const server = await serve()
    const request = open(await gatewayTo(server), '/', { method: 'POST' })
    const arrived = once(server.server, 'request')
    const { written, finish } = await fill(request)
    expect(written).toBeLessThan(TOTAL_MIB / 2)
    const [incoming] = await arrived
    expect(await count(incoming)).toBe(TOTAL_MIB << 20)
    await finish
  })

  test.each([CHUNKED, { 'content-length': 2 }])('a slow one (%j) does not use up the deadline', async (headers) => {
    const server = await faulty()
    const gateway = await frozenGatewayTo(server, { route: { deadlineMs: 1000 } })
    const request = open(gateway, '/', { method: 'POST', headers })
    request.write('a')
    await until(() => expect(gateway.snapshot().replayBytes).toBeGreaterThan(0))
    await gateway.clock.advance(5000)
    expect((await request.end('b').response).statusCode).toBe(200)
  })

  test('the deadline starts when it has been received', async () => {
    const server = await faulty({ script: ['hang'] })
    const gateway = await frozenGatewayTo(server, { route: { deadlineMs: 500 } })
    const request = open(gateway, '/', { method: 'POST' })
    request.write('a')
    await until(() => expect(server.received).toBe(1))
    await gateway.clock.advance(2000)
    request.end()
    await until(() => expect(server.requests).toHaveLength(1))
    await gateway.clock.advance(500)
    expect((await request.response).statusCode).toBe(504)
    await until(() => expect(gateway.accesses).toMatchObject([{ durationMs: 2500 }]))
    expect(server.requests[0].headers).not.toHaveProperty('request-timeout-ms')
  })

  test.each([
    [{ idleMs: 100 }, CHUNKED, 408],
    [{ idleMs: 100 }, { 'content-length': 2 }, 408],
    [{}, { 'request-timeout-ms': 1100 }, 504],
  ])('one that stalls (%j, %j) gets %i, and does not count against the upstream', async (route, headers, status) => {
    const server = await faulty()
    const gateway = await frozenGatewayTo(server, { route, upstream: { breaker: { failures: 1 } } })
    const request = open(gateway, '/', { method: 'POST', headers })
    request.write('a')
    if (status === 504) await until(() => expect(server.received).toBe(1)).then(() => gateway.clock.advance(1100))
    expect((await request.response).statusCode).toBe(status)
    expect(gateway.upstream()).toMatchObject({ breaker: 'closed', active: 0 })
  })

  test('an upstream that stops reading gets 504, and that does count', async () => {
    const settings = { route: { idleMs: 3000 }, upstream: { breaker: { failures: 1 } } }
    const gateway = await gatewayTo(await serve(), settings)
    const request = open(gateway, '/', { method: 'POST', headers: { connection: 'keep-alive' } })
    for (let index = 0; index < TOTAL_MIB; index++) request.write(MIB)
    expect((await request.response).statusCode).toBe(504)
    expect(gateway.upstream().breaker).toBe('open')
  })

  test('one that grows past maxBodyBytes gets 413, and is never completed', async () => {
    const server = await faulty()
    const gateway = await gatewayTo(server, { route: { maxBodyBytes: 10 } })
    const request = open(gateway, '/', { method: 'POST' })
    request.write('12345')
    await until(() => expect(server.received).toBe(1))
    expect((await request.end('678901').response).statusCode).toBe(413)
    expect(server.requests).toEqual([])
  })

  test('an early refusal reaches a client that is still sending, and its connection goes on', async () => {
    const server = await serve((request, response) => response.writeHead(request.method === 'POST' ? 401 : 200).end())
    const connection = await dial(await gatewayTo(server))
    connection.socket.write(`POST / HTTP/1.1\r\nHost: a\r\nContent-Length: ${2 * MIB.length + 1}\r\n\r\nx`)
    await until(() => expect(connection.received).toMatch('401'))
    connection.socket.write(Buffer.concat([MIB, MIB, Buffer.from('GET / HTTP/1.1\r\nHost: a\r\n\r\n')]))
    await until(() => expect(connection.received).toMatch('200 OK'))
  })
})

describe('responses', () => {
  async function streaming(route = {}, start = gatewayTo) {
    const server = await serve()
    const gateway = await start(server, { route })
    const request = open(gateway).end()
    const [, upstream] = await once(server.server, 'request')
    return { server, gateway, request, upstream }
  }

  test('one that the client does not read is not taken from the upstream', async () => {
    const { request, upstream } = await streaming()
    const { written, finish } = await fill(upstream)
    expect(written).toBeLessThan(TOTAL_MIB / 2)
    expect(await count(await request.response)).toBe(TOTAL_MIB << 20)
    await finish
  })

  test('an event stream shows its head and each event at once, and outlives the deadline', async () => {
    const { server, gateway, request, upstream } = await streaming({ deadlineMs: 1000 }, frozenGatewayTo)
    upstream.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders()
    const response = await request.response
    await gateway.clock.advance(5000)
    upstream.write('data: 1\n\n')
    expect(`${await once(response, 'data')}`).toBe('data: 1\n\n')
    request.destroy()
    await until(() => expect(server.sockets.size).toBe(0))
  })

  test.each([
    ['with a length', 'Content-Length: 10\r\n\r\nhalf', 'destroy'],
    ['in chunks', 'Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n', 'end'],
    ['that only a close would end', 'Connection: close\r\n\r\nhalf', 'resetAndDestroy'],
  ])('when the upstream dies in a body %s, the client sees it broken', async (_, text, die) => {
    const { server, gateway, request, upstream } = await streaming(QUICK)
    upstream.socket.write(`HTTP/1.1 200 OK\r\n${text}`)
    const response = await request.response
    upstream.socket[die]()
    await expect(read(response)).rejects.toThrow('aborted')
    expect(server.connections).toBe(1)
    await until(() => expect(gateway.accesses).toMatchObject([{ status: 200, bytes: 4, complete: false }]))
  })

  test.each([
    ['the upstream dies', (upstream) => upstream.destroy()],
    ['a drain runs out of time', (_, gateway) => gateway.close(0)],
  ])('an HTTP/1.0 client sees a reset when %s', async (_, cut) => {
    const server = await serve()
    const gateway = await gatewayTo(server)
    const connection = await dial(gateway)
    connection.socket.write('GET / HTTP/1.0\r\n\r\n')
    const [, upstream] = await once(server.server, 'request')
    upstream.write('half')
    await until(() => expect(connection.received).toMatch('half'))
    cut(upstream, gateway)
    await connection.closed
    expect(connection.error?.code).toBe('ECONNRESET')
  })

  test.each([
    ['the upstream falls silent', 1],
    ['the client stops reading', TOTAL_MIB],
  ])('idleMs cuts one where %s', async (_, chunks) => {
    const { server, gateway, upstream } = await streaming({ idleMs: 200 })
    for (let index = 0; index < chunks; index++) upstream.write(chunks > 1 ? MIB : 'a')
    await until(() => expect([server.sockets.size, gateway.snapshot().connections]).toEqual([0, 0]))
    expect(gateway.upstream().replicas[0].breaker).toBe('closed')
  })
})
