import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { connect, constants, createSecureServer, createServer } from 'node:http2'
import { createServer as createTlsServer } from 'node:https'
import { createServer as createTcpServer } from 'node:net'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { writeCertificate } from '../../../test/support/certificate.ts'
import { ask, dial, gatewayTo, oneRoute, open, read } from '../../../test/support/gateway.ts'
import { serve } from '../../../test/support/http.ts'
import { scratchFolder } from '../../../test/support/programs.ts'
import { latch, until } from '../../../test/support/waiting.ts'
import { systemClock } from '../../base/clock.ts'
import { parseConfig } from '../../config/load.ts'

const { NGHTTP2_CANCEL, NGHTTP2_INTERNAL_ERROR, NGHTTP2_REFUSED_STREAM } = constants
const POST = { method: 'POST', body: 'order' }

/** `sockets` holds its open connections. */
async function listen(server, scheme = 'http') {
  const state = { url: '', connections: 0, sockets: new Set() }
  server.on('connection', (socket) => {
    state.connections++
    state.sockets.add(socket.on('close', () => state.sockets.delete(socket)).on('error', () => {}))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => {
    server.close()
    for (const socket of state.sockets) socket.destroy()
  })
  return Object.assign(state, { url: `${scheme}://127.0.0.1:${server.address().port}` })
}

const serveStreams = (onStream, options = {}) =>
  listen(
    (options.key ? createSecureServer : createServer)(options).on('stream', (stream, headers) =>
      onStream(
        stream.on('error', () => {}),
        headers,
      ),
    ),
    options.key ? 'https' : 'http',
  )

function echo(stream) {
  stream.respond()
  stream.pipe(stream)
}

const gatewayOver = (servers, { upstream = {}, ...rest } = {}) =>
  gatewayTo(servers, { upstream: { protocol: 'http2', ...upstream }, ...rest })

function clientOf({ url }) {
  const session = connect(url).on('error', () => {})
  onTestFinished(() => session.destroy())
  return session
}

describe('to an upstream', () => {
  test('an HTTP/1.1 request keeps its method, path, host, headers and body, and gets trailers', async () => {
    const server = await serveStreams(async (stream, headers) => {
      const body = await text(stream.iterator({ destroyOnReturn: false }))
      stream.respond({ ':status': 201, 'set-cookie': ['a=1', 'b=2'] }, { waitForTrailers: true })
      stream.on('wantTrailers', () => stream.sendTrailers({ digest: 'abc' })).end(JSON.stringify({ ...headers, body }))
    })
    const headers = { host: 'shop.test', Accept: ['a/b', 'c/d'], 'User-Agent': ['x', 'y'], connection: 'close' }
    const answer = await ask(await gatewayOver(server), '/a%2Fb?c', { ...POST, headers })
    expect(answer).toMatchObject({
      status: 201,
      headers: { 'set-cookie': ['a=1', 'b=2'] },
      trailers: { digest: 'abc' },
    })
    expect(JSON.parse(answer.text)).toMatchObject({
      ':method': 'POST',
      ':scheme': 'http',
      ':authority': 'shop.test',
      ':path': '/a%2Fb?c',
      accept: 'a/b, c/d',
      'user-agent': 'x, y',
      'content-length': '5',
      body: 'order',
    })
  })

  test('over TLS its certificate is checked, and one that does not offer HTTP/2 is named', async () => {
    const files = writeCertificate(scratchFolder('http2'), 'app.test')
    const pems = { cert: readFileSync(files.cert), key: readFileSync(files.key) }
    const upstream = { tls: { ca: files.cert, servername: 'app.test' } }
    const server = await serveStreams(echo, pems)
    expect((await ask(await gatewayOver(server, { upstream }), '/', POST)).text).toBe('order')
    expect((await ask(await gatewayOver(server))).headers['proxy-status']).toContain('tls_certificate_error')
    const older = await listen(createTlsServer({ ...pems, ALPNProtocols: [] }), 'https')
    expect((await ask(await gatewayOver(older, { upstream }))).text).toContain('does not speak HTTP/2')
  })

  test('one that speaks HTTP/1.1 gets no request, until a reload says so', async () => {
    const server = await serve((_, response) => response.end('ok'))
    const gateway = await gatewayOver(server)
    const problem = JSON.parse((await ask(gateway, '/', POST)).text)
    expect(problem).toMatchObject({ detail: 'The upstream does not speak HTTP/2.', outcome: 'not-sent' })
    await gateway.reload(parseConfig(oneRoute(server)))
    expect((await ask(gateway)).text).toBe('ok')
  })

  test('a write moves on from a server that accepts connections and says nothing', async () => {
    const servers = [await listen(createTcpServer()), await serveStreams(echo)]
    const gateway = await gatewayOver(servers, { upstream: { connectTimeoutMs: 300 } })
    expect((await ask(gateway, '/', POST)).text).toBe('order')
    expect(servers[0].connections).toBe(1)
  })

  test("requests share a connection up to the server's limit, and idle ones close", async () => {
    const streams = []
    const server = await serveStreams((stream) => streams.push(stream), { settings: { maxConcurrentStreams: 3 } })
    const gateway = await gatewayOver(server, { upstream: { keepAliveMs: 20 } })
    const answers = Array.from({ length: 7 }, () => ask(gateway, '/', POST))
    await until(() => expect(streams.length).toBe(7))
    expect(server.connections).toBe(3)
    streams.forEach(echo)
    expect((await Promise.all(answers)).map(({ status }) => status)).toEqual(Array(7).fill(200))
    await until(() => expect(server.sockets.size).toBe(0))
  })

  test('a connection that has long answered nothing takes no more', async () => {
    const first = latch()
    const server = await serveStreams((stream, { ':path': path }) => (path === '/lost' ? first.open() : echo(stream)))
    const gateway = await gatewayOver(server)
    open(gateway, '/lost').end()
    await first
    const spy = vi.spyOn(systemClock, 'now').mockImplementation(() => performance.now() + 5000)
    onTestFinished(() => spy.mockRestore())
    expect((await ask(gateway)).status).toBe(200)
    expect(server.connections).toBe(2)
  })

  test.each([
    ['a reset with no error', (stream) => stream.destroy()],
    ['a reset', (stream) => stream.destroy(new Error('bug'))],
    ['the end of the connection', (stream) => stream.session.destroy()],
  ])('a response cut by %s is not taken for the whole', async (_, cut) => {
    const begun = latch()
    const server = await serveStreams((stream) => {
      stream.write('half')
      begun.then(() => cut(stream))
    })
    const response = await open(await gatewayOver(server)).end().response
    begun.open()
    await expect(read(response)).rejects.toThrow('aborted')
  })

  test('a response that is whole reaches a slow client after its connection has closed', async () => {
    const body = 'x'.repeat(250_000)
    const server = await serveStreams((stream) =>
      stream.end(body, () => setTimeout(() => [...server.sockets][0].end(), 20)),
    )
    const request = clientOf(await gatewayOver(server)).request()
    await once(request, 'response')
    await until(() => expect(server.sockets.size).toBe(0))
    expect((await text(request)).length).toBe(body.length)
  })

  test('an upload that its client gives up is cancelled, and never ended', async () => {
    const arrived = latch()
    const server = await serveStreams((stream) => stream.once('data', () => arrived.open({ stream })))
    const request = open(await gatewayOver(server), '/', { method: 'POST' })
    request.write('half')
    const { stream } = await arrived
    const wasReset = once(stream, 'end').then(() => stream.aborted)
    request.destroy()
    expect([await wasReset, stream.rstCode]).toEqual([true, NGHTTP2_CANCEL])
  })
})

describe('a write', () => {
  const frame = (type, stream, ...words) => {
    const bytes = Buffer.alloc(9 + 4 * words.length)
    bytes.writeUInt32BE(((4 * words.length) << 8) | type)
    for (const [index, word] of [stream, ...words].entries()) bytes.writeUInt32BE(word, 5 + 4 * index)
    return bytes
  }
  const [RST_STREAM, SETTINGS, GOAWAY] = [3, 4, 7]

  /** Its first connection answers its first request with `reply`, and later ones echo. */
  async function firstAnswers(reply) {
    const real = createServer().on('stream', echo)
    const server = await listen(
      createTcpServer((socket) => {
        if (server.connections > 0) return real.emit('connection', socket)
        socket.write(frame(SETTINGS, 0))
        socket.on('data', (chunk) => chunk.includes('order') && socket.end(reply))
      }),
    )
    return server
  }

  test.each([
    ['a graceful GOAWAY', frame(GOAWAY, 0, 0, 0)],
    ['a GOAWAY with an error', frame(GOAWAY, 0, 0, NGHTTP2_INTERNAL_ERROR)],
  ])('that crosses %s goes again, and costs no attempt', async (_, reply) => {
    const gateway = await gatewayOver(await firstAnswers(reply), { route: { attempts: 1 } })
    expect((await ask(gateway, '/', POST)).text).toBe('order')
  })

  test.each([
    ['a GOAWAY that covers it', frame(GOAWAY, 0, 1, 0)],
    ['a GOAWAY that covers it, with the code of a refusal', frame(GOAWAY, 0, 1, NGHTTP2_REFUSED_STREAM)],
    ['a reset', frame(RST_STREAM, 1, NGHTTP2_INTERNAL_ERROR)],
    ['nothing', ''],
  ])('is not sent again after %s', async (_, reply) => {
    const server = await firstAnswers(reply)
    const answer = await ask(await gatewayOver(server), '/', POST)
    expect([JSON.parse(answer.text).outcome, server.connections]).toEqual(['unknown', 1])
  })

  test('fails at once if its upload is reset with no error and no answer', async () => {
    const server = await serveStreams((stream) => stream.once('readable', () => setTimeout(() => stream.destroy(), 20)))
    const answer = await ask(await gatewayOver(server), '/', { ...POST, body: Buffer.alloc(300_000) })
    expect([answer.status, JSON.parse(answer.text).outcome]).toEqual([502, 'unknown'])
  })

  test('that is refused in mid-upload arrives whole, and only once', async () => {
    let streams = 0
    const server = await serveStreams((stream) =>
      streams++ === 0 ? stream.once('data', () => stream.close(NGHTTP2_REFUSED_STREAM)) : echo(stream),
    )
    const request = open(await gatewayOver(server), '/', { method: 'POST' })
    request.write('first ')
    const response = await request.response
    request.end('second')
    expect([(await read(response)).text, streams]).toEqual(['first second', 2])
  })

  test('moves on from a server that refuses every stream', async () => {
    let refused = 0
    const refusing = await serveStreams((stream) => ++refused && stream.close(NGHTTP2_REFUSED_STREAM))
    const gateway = await gatewayOver([refusing, await serveStreams(echo)])
    expect([(await ask(gateway, '/', POST)).text, refused]).toEqual(['order', 2])
  })
})

describe('without TLS', () => {
  const PREFACE = 'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n'
  const hello = (settings = {}) => serve((_, response) => response.end('hello')).then((app) => gatewayTo(app, settings))

  test('one port serves both protocols, past the time allowed for a head', async () => {
    const gateway = await hello({ limits: { headersMs: 200 } })
    const session = clientOf(gateway)
    expect(await text(session.request())).toBe('hello')
    expect((await ask(gateway)).text).toBe('hello')
    await sleep(500)
    expect(await text(session.request())).toBe('hello')
    session.destroy()
    await until(() => expect(gateway.snapshot().connections).toBe(0))
  })

  test('the preface may come in pieces', async () => {
    const client = await dial(await hello())
    client.socket.write(PREFACE.slice(0, 20))
    await sleep(20)
    client.socket.write(PREFACE.slice(20))
    await until(() => expect(client.received.charCodeAt(3)).toBe(4))
  })

  test('the preface counts only at the start of a connection, and not with http2 off', async () => {
    const late = await dial(await hello())
    late.socket.write('GET / HTTP/1.1\r\nhost: a\r\n\r\n')
    await until(() => expect(late.received).toContain('hello'))
    const off = await dial(await hello({ listen: { address: 0, http2: false } }))
    for (const client of [late, off]) {
      client.socket.write(PREFACE)
      expect(await client.closed).toContain('HTTP/1.1 400')
    }
  })

  test('a request in flight finishes while the gateway closes', async () => {
    const gateway = await gatewayOver(await serveStreams(echo))
    const session = clientOf(gateway)
    const request = session.request({ ':method': 'POST' })
    await once(request, 'response')
    const closed = gateway.close(30_000)
    await once(session, 'goaway')
    await sleep(300)
    expect(await text(request.end('late'))).toBe('late')
    await closed
  })
})
