import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer, get as plainGet } from 'node:http'
import { connect, constants } from 'node:http2'
import { createServer as createTlsServer, get } from 'node:https'
import { connect as connectTcp, createServer as createTcpServer } from 'node:net'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect as connectTls } from 'node:tls'
import { describe, expect, onTestFinished, test } from 'vitest'
import { WebSocket, WebSocketServer } from 'ws'
import { writeCertificate } from '../../../test/support/certificate.ts'
import { ask, dial, gatewayTo, oneRoute, speak } from '../../../test/support/gateway.ts'
import { closedServer, faulty, serve } from '../../../test/support/http.ts'
import { scratchFolder } from '../../../test/support/programs.ts'
import { until } from '../../../test/support/waiting.ts'
import { parseConfig } from '../../config/load.ts'
import { startGateway } from '../gateway.ts'

const folder = scratchFolder('gateway')
const [shop, blog] = ['shop.test', 'blog.test'].map((name) => writeCertificate(folder, name))
const trust = { ca: readFileSync(shop.cert), servername: 'shop.test' }
const SECURE = { listen: { address: 0, tls: [shop, blog] } }

async function handshake({ url }, options) {
  const socket = connectTls({ host: '127.0.0.1', port: +new URL(url).port, rejectUnauthorized: false, ...options })
  onTestFinished(() => void socket.destroy())
  await once(socket, 'secureConnect')
  return [socket.getPeerCertificate().subject.CN, socket.alpnProtocol]
}

describe('TLS from clients', () => {
  test('the certificate is chosen by name, and a reload replaces it', async () => {
    const server = await faulty()
    const gateway = await gatewayTo(server, SECURE)
    const ALPNProtocols = ['http/1.1', 'h2']
    expect(await handshake(gateway, { servername: 'blog.test', ALPNProtocols })).toEqual(['blog.test', 'h2'])
    expect(await handshake(gateway, { servername: 'other.test' })).toEqual(['shop.test', false])
    const [response] = await once(get(gateway.url, { ...trust, agent: false }), 'response')
    expect([await text(response), server.requests[0].headers['x-forwarded-proto']]).toEqual(['ok', 'https'])

    const listen = { address: 0, tls: blog, http2: false, minTls: 'TLSv1.3' }
    await gateway.reload(parseConfig(oneRoute(server, { listen })))
    expect(await handshake(gateway, { ALPNProtocols })).toEqual(['blog.test', 'http/1.1'])
    await expect(handshake(gateway, { maxVersion: 'TLSv1.2' })).rejects.toThrow(/protocol version/)
  })

  test('a key that does not fit its certificate is named', async () => {
    const config = parseConfig(oneRoute(await faulty(), SECURE))
    config.listen[0].tls[0].key = blog.key
    await expect(startGateway(config)).rejects.toThrow(/shop.test.pem with .*blog.test.key/)
  })
})

describe('TLS to upstreams', () => {
  const secureServer = async (options = {}) => {
    const pems = { cert: readFileSync(shop.cert), key: readFileSync(shop.key), ...options }
    const respond = ({ socket }, response) => response.end(`${socket.servername} ${socket.authorized}`)
    const server = await serve(respond, (handler) => createTlsServer(pems, handler))
    return Object.assign(server, { url: server.url.replace('http', 'https') })
  }

  test.each([
    [{}, 'tls_certificate_error'],
    [{ ca: shop.cert }, 'tls_certificate_error'],
    [{ ca: shop.cert, servername: 'blog.test' }, 'tls_certificate_error'],
    [{ ca: shop.cert, servername: 'shop.test' }, undefined],
    [{ verify: false }, undefined],
  ])('case %#: the certificate is verified, whatever Host the client sends', async (tls, error) => {
    const server = await secureServer()
    const answer = await ask(await gatewayTo(server, { upstream: { tls } }), '/', { headers: { host: 'shop.test' } })
    expect(answer.headers['proxy-status']).toBe(error && `stormless; error=${error}`)
    expect([answer.status, server.connections]).toEqual([error ? 502 : 200, 1])
  })

  test('a client certificate is sent, and one connection serves every Host', async () => {
    const server = await secureServer({ requestCert: true, ca: readFileSync(blog.cert) })
    const gateway = await gatewayTo(server, { upstream: { tls: { ca: shop.cert, servername: 'shop.test', ...blog } } })
    for (const host of ['a', 'b']) expect((await ask(gateway, '/', { headers: { host } })).text).toBe('shop.test true')
    expect(server.connections).toBe(1)
  })
})

test('an upstream can be a Unix socket', async () => {
  const path = join(folder, 'app.sock')
  const server = createServer((_, response) => response.end('local')).listen(path)
  onTestFinished(() => void server.close())
  expect((await ask(await gatewayTo(`unix:${path}`))).text).toBe('local')
})

describe('HTTP/2', () => {
  async function session(servers) {
    const gateway = await gatewayTo(servers, SECURE)
    const client = connect(gateway.url, { ...trust, maxSendHeaderBlockLength: 1 << 20 })
    onTestFinished(() => client.destroy())
    return { gateway, client }
  }
  async function whole(stream) {
    const [headers] = await once(stream, 'response')
    return { headers, body: await text(stream) }
  }

  test('requests fail over with their bodies, and cookies are joined', async () => {
    const server = await faulty()
    const { client } = await session([await closedServer(), server])
    const stream = client.request({
      ':method': 'POST',
      ':path': '/a?b',
      ':authority': 'shop.test',
      cookie: ['a=1', 'b=2'],
    })
    expect((await whole(stream.end('order'))).body).toBe('ok')
    expect(server.requests[0]).toMatchObject({ path: '/a?b', headers: { host: 'shop.test', cookie: 'a=1; b=2' } })
    expect(`${server.requests[0].body}`).toBe('order')
    expect((await whole(client.request({ ':method': 'HEAD' }))).headers[':status']).toBe(200)
  })

  test('only headerBytes limits the number of cookies', async () => {
    const server = await faulty()
    const { client } = await session(server)
    const send = async (count) => (await whole(client.request({ cookie: Array(count).fill('c=v') }))).headers[':status']
    expect([await send(1500), await send(3300), await send(1)]).toEqual([200, 431, 200])
    expect(server.requests[0].headers.cookie.split('; ')).toHaveLength(1500)
  })

  test('several cookies and trailers come back', async () => {
    const server = await serve((_, response) => {
      response.writeHead(200, { 'set-cookie': ['a=1', 'b=2'] }).write('body')
      response.addTrailers({ etag: ['1', '2'], upgrade: 'x' })
      response.end()
    })
    const stream = (await session(server)).client.request()
    const [answer, [trailers]] = await Promise.all([whole(stream), once(stream, 'trailers')])
    expect(answer).toMatchObject({ headers: { 'set-cookie': ['a=1', 'b=2'] }, body: 'body' })
    expect(trailers.etag).toBe('1, 2')
  })

  test('repeated headers are joined', async () => {
    const repeated = { etag: ['1', '2'], 'x-content-type-options': ['nosniff', 'nosniff'] }
    const server = await serve((_, response) => response.writeHead(200, repeated).end())
    const { headers } = await whole((await session(server)).client.request())
    expect(headers).toMatchObject({ ':status': 200, etag: '1, 2', 'x-content-type-options': 'nosniff' })
  })

  test('an upload that is refused early can be finished', async () => {
    const { client, gateway } = await session(await serve((_, response) => response.writeHead(401).end('no')))
    await once(client.request({ ':method': 'POST' }).resume().end(Buffer.alloc(3_000_000)), 'close')
    await until(() => expect(gateway.accesses).toMatchObject([{ status: 401, complete: true }]))
  })

  test('a HEAD whose client leaves is given up', async () => {
    const server = await serve()
    const { client, gateway } = await session(server)
    const stream = client.request({ ':method': 'HEAD' })
    await once(server.server, 'request')
    stream.close(constants.NGHTTP2_CANCEL)
    await until(() => expect(gateway.events).toMatchObject([{ result: 'cancelled' }]))
  })

  test('an idle connection is closed even if its client never reads', async () => {
    const gateway = await gatewayTo(await faulty(), { ...SECURE, limits: { keepAliveMs: 50 } })
    await handshake(gateway, { ALPNProtocols: ['h2'] })
    await until(() => expect(gateway.snapshot().connections).toBe(0))
  })

  test('a head that HTTP/2 cannot carry gets 502', async () => {
    const server = await serve((_, response) => response.writeHead(999).end())
    expect((await whole((await session(server)).client.request())).headers[':status']).toBe(502)
  })

  test('a response that breaks resets its stream', async () => {
    const server = await serve((_, response) => response.write('half', () => response.destroy()))
    const [error] = await once((await session(server)).client.request().resume(), 'error')
    expect(error.message).toMatch('INTERNAL_ERROR')
  })

  test('an upload that is reset never looks whole', async () => {
    const server = await faulty()
    const { client, gateway } = await session(server)
    const stream = client.request({ ':method': 'POST' })
    stream.write('half')
    await until(() => expect(server.received).toBe(1))
    stream.destroy()
    await until(() => expect(gateway.accesses).toHaveLength(1))
    await whole(client.request())
    expect(server.requests.map(({ method }) => method)).toEqual(['GET'])
  })

  test('a drain lets streams finish', async () => {
    const server = await serve()
    const { client, gateway } = await session(server)
    const answer = whole(client.request())
    const [, response] = await once(server.server, 'request')
    const closed = gateway.close(50_000)
    await once(client, 'goaway')
    response.end('late')
    expect((await answer).body).toBe('late')
    await closed
  })
})

test.each(['HTTP', 'HTTPS', 'HTTP/2'])(
  'over %s, large answers do not mix, whether read fast, slowly or never',
  async (protocol) => {
    const source = randomBytes(4 << 20)
    const server = await serve(({ url }, response) => {
      const body = source.subarray(+url.slice(1))
      if (body.length % 2) response.setHeader('content-length', body.length)
      for (let at = 0; at < body.length; at += 16_384) response.write(body.subarray(at, at + 16_384))
      response.end()
    })
    const gateway = await gatewayTo(server, protocol === 'HTTP' ? {} : SECURE)
    const session = protocol === 'HTTP/2' && connect(gateway.url, trust)
    if (session) onTestFinished(() => session.destroy())
    const download = async (from) => {
      const start = () => once((protocol === 'HTTP' ? plainGet : get)(`${gateway.url}/${from}`, trust), 'response')
      const stream = session ? session.request({ ':path': `/${from}` }) : (await start())[0]
      const chunks = []
      for await (const chunk of stream) {
        if (chunks.push(chunk) === 9 && from % 3 === 2) return true
        if (from % 3 === 1 && chunks.length % 16 === 0) await sleep(2)
      }
      return Buffer.concat(chunks).equals(source.subarray(from))
    }
    expect(await Promise.all(Array.from({ length: 12 }, (_, from) => download(from)))).toEqual(Array(12).fill(true))
  },
)

describe('WebSocket', () => {
  async function echoServer() {
    const server = await serve((_, response) => response.writeHead(426).end())
    new WebSocketServer({ server: server.server, path: '/chat' }).on('connection', (socket) => {
      socket.send('hello')
      socket.on('message', (data) => socket.send(data))
    })
    return server
  }
  const join = ({ url }, path = '/chat') => new WebSocket(url.replace('http', 'ws') + path, 'chat.v1', trust)

  test.each([{}, SECURE])('case %#: it fails over, passes messages both ways, and closes', async (settings) => {
    const server = await echoServer()
    const gateway = await gatewayTo([await closedServer(), server], settings)
    const socket = join(gateway)
    expect([`${(await once(socket, 'message'))[0]}`, socket.protocol]).toEqual(['hello', 'chat.v1'])
    const large = Buffer.alloc(3_000_000, 'x')
    socket.send(large)
    expect((await once(socket, 'message'))[0].equals(large)).toBe(true)
    socket.close(4000)
    expect((await once(socket, 'close'))[0]).toBe(4000)
    await until(() => expect([server.sockets.size, gateway.snapshot().connections]).toEqual([0, 0]))
    expect(gateway.accesses).toMatchObject([{ status: 101, attempts: 2 }])
  })

  test('a refusal is passed on, and a route can refuse the upgrade', async () => {
    const server = await echoServer()
    expect((await once(join(await gatewayTo(server), '/other'), 'error'))[0].message).toMatch('400')
    const plain = await gatewayTo(server, { route: { websocket: false } })
    expect((await once(join(plain), 'error'))[0].message).toMatch('426')
  })

  test('idleMs closes a silent one', async () => {
    const server = await echoServer()
    await once(join(await gatewayTo(server, { route: { idleMs: 100 } })), 'close')
    await until(() => expect(server.sockets.size).toBe(0))
  })
})

describe('a target with bytes outside ASCII', () => {
  const target = Buffer.from('/café?q=€').toString('latin1')
  const echo = async (settings) => {
    const server = createTcpServer((socket) => {
      let heard = ''
      socket.on('data', (chunk) => {
        heard += chunk.toString('latin1')
        if (heard.endsWith('body')) socket.end(`HTTP/1.0 200 OK\r\n\r\n${heard}`, 'latin1')
      })
    })
    await once(server.listen(0, '127.0.0.1'), 'listening')
    onTestFinished(() => void server.close())
    return gatewayTo(`http://127.0.0.1:${server.address().port}`, settings)
  }
  const post = (path, length = 4) => `POST ${path} HTTP/1.1\r\nHost: a\r\nContent-Length: ${length}\r\n\r\n`

  test.each([false, true])('reaches the upstream as it was sent, on a used connection too (TLS: %s)', async (tls) => {
    const gateway = await echo(tls ? SECURE : {})
    const socket = (tls ? connectTls : connectTcp)({ host: '127.0.0.1', port: +new URL(gateway.url).port, ...trust })
    let received = ''
    socket.setEncoding('latin1').on('data', (chunk) => (received += chunk))
    socket.write(`${post('/first')}body`)
    await until(() => expect(received).toMatch(/0\r\n\r\n$/))
    socket.write(`${post(target, 500_004)}${'x'.repeat(500_000)}body${post('/smuggled')}body`, 'latin1')
    await once(socket, 'close')
    expect(received).toContain(`POST ${target} HTTP/1.1`)
    expect(received.match(/x-forwarded-for: 127.0.0.1/g)).toHaveLength(2)
    await until(() => expect(gateway.snapshot().connections).toBe(0))
    expect(gateway.accesses).toHaveLength(2)
  })

  test.each([
    ['Host: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n', 400],
    [`X: ${'x'.repeat(2000)}\r\n\r\n`, 431],
    ['Ho', 408],
  ])('case %#: is held to the usual limits', async (rest, status) => {
    const gateway = await echo({ limits: { headerBytes: 1024, headersMs: status === 408 ? 500 : 10_000 } })
    expect(await speak(gateway, `POST ${target} HTTP/1.1\r\n${rest}`)).toMatch(`HTTP/1.1 ${status}`)
  })
})

describe('limits', () => {
  test.each([
    ['headers past headerBytes', `GET / HTTP/1.1\r\nHost: a\r\nX: ${'x'.repeat(2000)}\r\n\r\n`, 431],
    ['text that is not HTTP', 'hello\r\n\r\n', 400],
    ['no host', 'GET / HTTP/1.1\r\nConnection: close\r\n\r\n', 400],
    ['two hosts', 'GET / HTTP/1.0\r\nHost: a\r\nHost: b\r\n\r\n', 400],
    ['two framings', 'POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n', 400],
    ['OPTIONS *', 'OPTIONS * HTTP/1.0\r\n\r\n', 400],
    [
      'a compressed transfer',
      'POST / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n',
      501,
    ],
  ])('%s: refused', async (_, request, status) => {
    const server = await faulty()
    const answer = await speak(await gatewayTo(server, { limits: { headerBytes: 1024 } }), request)
    expect(answer).toMatch(new RegExp(`^HTTP/1.1 ${status} .*problem\\+json`, 's'))
    expect(server.received).toBe(0)
  })

  test.each(['', 'GET / HTTP/1.1\r\nHo'])('a client that stops after %j gets 408', async (start) => {
    expect(await speak(await gatewayTo(await faulty(), { limits: { headersMs: 50 } }), start)).toMatch('HTTP/1.1 408')
  })

  test('a connection past the limit is closed at once', async () => {
    const gateway = await gatewayTo(await faulty(), { limits: { connections: 1, headersMs: 60_000 } })
    const first = await dial(gateway)
    expect(await (await dial(gateway)).closed).toBe('')
    first.socket.destroy()
    await until(() => expect(gateway.snapshot().connections).toBe(0))
    expect((await ask(gateway)).status).toBe(200)
  })

  test('pipelined requests run one at a time, and only so many may wait', async () => {
    const server = await faulty({ script: ['hang'] })
    const gateway = await gatewayTo(server)
    expect(await speak(gateway, 'GET / HTTP/1.1\r\nHost: a\r\n\r\n'.repeat(200))).toBe('')
    await until(() => expect(gateway.accesses).toHaveLength(1))
    expect(gateway.events).toMatchObject([{ result: 'cancelled' }])
  })
})
