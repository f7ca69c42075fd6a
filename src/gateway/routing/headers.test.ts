import { once } from 'node:events'
import { describe, expect, test } from 'vitest'
import { ask, gatewayTo, open, read, speak } from '../../../test/support/gateway.ts'
import { faulty, serve } from '../../../test/support/http.ts'

async function received(settings, headers) {
  const server = await faulty()
  await ask(await gatewayTo(server, settings), '/', { headers: { host: 'shop.example', ...headers } })
  return server.requests[0].headers
}

const answering = (text) => serve((request) => request.socket.write(text, 'latin1'))

describe('of a request', () => {
  const claims = {
    'x-forwarded-for': '203.0.113.9, 198.51.100.7, 10.0.0.2',
    'x-forwarded-proto': 'https',
    'x-forwarded-host': 'front.example',
    'x-forwarded-port': '443',
    forwarded: 'for=203.0.113.9',
  }
  const route = { requestHeaders: { 'x-client': '$(clientIp)' } }

  test('those of the connection are stripped', async () => {
    const own = { 'x-secret': '1', 'keep-alive': '5', te: 'gzip', 'proxy-authorization': 'x', upgrade: 'h2c' }
    const headers = await received({}, { ...own, connection: 'X-Secret, upgrade, x-forwarded-for', 'x-kept': '1' })
    for (const name of Object.keys(own)) expect(headers).not.toHaveProperty(name)
    expect(headers).toMatchObject({ 'x-kept': '1', host: 'shop.example', 'x-forwarded-for': '127.0.0.1' })
  })

  test("a client's own account of its proxies is replaced", async () => {
    const headers = await received({ route, trustedProxies: ['10.0.0.0/8'] }, claims)
    expect(Object.entries(headers).filter(([name]) => /forwarded|client/.test(name))).toEqual([
      ['x-forwarded-for', '127.0.0.1'],
      ['x-forwarded-proto', 'http'],
      ['x-forwarded-host', 'shop.example'],
      ['x-client', '127.0.0.1'],
    ])
  })

  test("a trusted proxy's is believed, as far as the first hop that is not trusted", async () => {
    expect(await received({ route, trustedProxies: ['127.0.0.1', '10.0.0.0/8'] }, claims)).toMatchObject({
      ...claims,
      'x-forwarded-for': `${claims['x-forwarded-for']}, 127.0.0.1`,
      'x-client': '198.51.100.7',
    })
  })

  test('with forwarded off, it passes like any other header', async () => {
    expect(await received({ route: { forwarded: false } }, claims)).toMatchObject(claims)
    expect(await received({ route: { forwarded: false } }, {})).not.toHaveProperty('x-forwarded-for')
  })

  test('a route drops, replaces and removes them', async () => {
    const requestHeaders = { host: 'inner', cookie: '', 'x-a': '<$(header.x-a)>', 'x-id': '$(requestId) $(requestId)' }
    const headers = await received({ route: { dropHeaders: '_', requestHeaders } }, { X_B: 1, Cookie: 'c', 'X-A': 'a' })
    expect(headers).toMatchObject({ host: 'inner', 'x-a': '<a>', 'x-id': expect.stringMatching(/^([\da-f]{32}) \1$/) })
    expect([headers.cookie, headers.x_b]).toEqual([undefined, undefined])
  })

  test('a request that asks for another protocol keeps its body', async () => {
    const server = await faulty()
    const headers = { connection: 'Upgrade, HTTP2-Settings', upgrade: 'h2c', 'http2-settings': '' }
    expect((await ask(await gatewayTo(server), '/', { method: 'POST', headers, body: 'order' })).status).toBe(200)
    expect(`${server.requests[0].body}`).toBe('order')
  })

  test('Expect: 100-continue is answered by the gateway, unless the body would be refused', async () => {
    const server = await faulty()
    const gateway = await gatewayTo(server, { route: { maxBodyBytes: 5 } })
    const asking = (length) =>
      open(gateway, '/', { method: 'POST', headers: { expect: '100-continue', 'content-length': length } })
    const small = asking(5)
    await once(small, 'continue')
    expect((await read(await small.end('hello').response)).status).toBe(200)
    const large = asking(6).on('continue', () => expect.unreachable())
    expect((await large.response).statusCode).toBe(413)
    expect(server.requests.map(({ body, headers }) => [`${body}`, headers.expect])).toEqual([['hello', undefined]])
  })
})

describe('of a response', () => {
  test("repeats, case, order and bytes are kept, and the connection's are not", async () => {
    const name = Buffer.from('attachment; filename="日本.txt"').toString('latin1')
    const kept = ['Set-Cookie', 'a=1', 'X-One', '1', 'Set-Cookie', 'b=2', 'Content-Disposition', name]
    const lines = kept.map((text, index) => text + (index % 2 ? '\r\n' : ': ')).join('')
    const head = `HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 Fine\r\nConnection: x-hop\r\nX-Hop: 1\r\n`
    for (const [framing, body] of [
      ['Content-Length: 2', 'ok'],
      ['Transfer-Encoding: chunked', '2\r\nok\r\n'],
    ]) {
      const gateway = await gatewayTo(await answering(`${head}${framing}\r\n${lines}\r\n${body}`))
      const response = await open(gateway).end().response
      expect([response.statusMessage, ...response.rawHeaders.slice(0, 8)]).toEqual(['Fine', ...kept])
      expect(response.headers).not.toHaveProperty('x-hop')
    }
  })

  test.each([
    ['HEAD', 200, '1234'],
    ['GET', 204, undefined],
    ['GET', 304, undefined],
  ])('%s answered %i has no body, and the connection goes on', async (method, status, length) => {
    const server = await serve((request, response) => {
      if (request.url === '/next') response.end('next')
      else response.writeHead(status, length && { 'content-length': length }).end()
    })
    const requests = `${method} / HTTP/1.1\r\nHost: a\r\n\r\nGET /next HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n`
    const [first, second, body] = (await speak(await gatewayTo(server), requests)).split('\r\n\r\n')
    expect(first).toMatch(`HTTP/1.1 ${status}`)
    expect(/content-length: (\d+)/.exec(first)?.[1]).toBe(length)
    expect(first).not.toMatch(/chunked/)
    expect([second.slice(0, 12), body]).toEqual(['HTTP/1.1 200', 'next'])
  })

  test.each([204, 304])('a %i that states a length is passed on without it', async (status) => {
    const answer = await ask(await gatewayTo(await answering(`HTTP/1.1 ${status} None\r\nContent-Length: 9\r\n\r\n`)))
    expect([answer.status, answer.headers['content-length']]).toEqual([status, undefined])
  })

  test('a reason phrase that is not ASCII becomes the usual one', async () => {
    const gateway = await gatewayTo(await answering('HTTP/1.1 404 Non trouvé\r\nContent-Length: 0\r\n\r\n'))
    expect(await open(gateway).end().response).toMatchObject({ statusCode: 404, statusMessage: 'Not Found' })
  })

  test('trailers pass, and an HTTP/1.0 client gets the body without them', async () => {
    const server = await serve((request, response) => {
      response.writeHead(200, { trailer: 'x-sum' }).write(request.headers.te ?? 'body')
      response.addTrailers({ 'x-sum': '42' })
      response.end()
    })
    const gateway = await gatewayTo(server)
    const answer = await ask(gateway, '/', { headers: { te: 'trailers' } })
    expect(answer).toMatchObject({ text: 'trailers', headers: { trailer: 'x-sum' }, trailers: { 'x-sum': '42' } })
    expect(await speak(gateway, 'GET / HTTP/1.0\r\n\r\n')).toMatch(/^HTTP\/1.1 200 .*\r\n\r\nbody$/s)
  })

  test('a route rewrites Location, and sets, removes and adds headers', async () => {
    const server = await serve((request, response) => {
      const headers = { location: 'http://inner/next', server: 'secret', vary: 'accept', 'x-set': 'theirs' }
      response.writeHead(Number(request.url.slice(1)), headers).end()
    })
    const route = {
      rewriteLocation: [{ from: 'http://inner/', to: '$(origin)/app/' }],
      responseHeaders: { server: '', 'x-set': 'ours' },
      addHeaders: [
        { name: 'vary', value: 'origin' },
        { name: 'x-always', value: 'yes', always: true },
      ],
    }
    const gateway = await gatewayTo(server, { route })
    const { headers } = await ask(gateway, '/302')
    expect(headers).toMatchObject({ location: `${gateway.url}/app/next`, vary: 'accept, origin', 'x-set': 'ours' })
    expect(headers).not.toHaveProperty('server')
    expect((await ask(gateway, '/404')).headers).toMatchObject({ vary: 'accept', 'x-always': 'yes' })
  })
})
