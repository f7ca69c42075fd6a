// What is undici's own. The rules that it shares with the other clients are tested in http/clients.test.ts.
import * as undici from 'undici'
import { expect, onTestFinished, test } from 'vitest'
import { composed } from '../../../test/support/clients.ts'
import { faulty, serve } from '../../../test/support/http.ts'
import { createFetch } from '../../index.ts'
import { retryInterceptor } from '../../undici.ts'

const backoff = () => 0
const agent = (options) => composed(undici, retryInterceptor({ backoff, ...options }))

test.each([
  ['a flat list', ['x-tag', 'a', 'X-Tag', 'b', 'Idempotency-Key', 'k']],
  ['an object', { 'x-tag': ['a', 'b'], 'Idempotency-Key': 'k', 'x-none': undefined }],
  ['Headers', new Headers({ 'x-tag': 'a, b', 'idempotency-key': 'k' })],
])('headers given as %s, and a generator as the body, go on each attempt', async (_, headers) => {
  const server = await faulty({ script: ['drop'] })
  const body = ['char', 'ge'].values()
  await undici.request(server.url, { method: 'POST', headers, body, dispatcher: agent() })
  const sent = server.requests.map(({ headers, body }) => `${headers['x-tag']} ${headers['idempotency-key']} ${body}`)
  expect(sent).toEqual(Array(2).fill('a, b k charge'))
})

test("undici's own `idempotent` lets a POST go again", async () => {
  const server = await faulty({ script: [503] })
  const { statusCode } = await undici.request(server.url, { method: 'POST', idempotent: true, dispatcher: agent() })
  expect(statusCode).toBe(200)
})

test('early hints, trailers and the history of redirects reach the caller', async () => {
  const { url } = await serve((request, response) => {
    if (request.url === '/') return response.writeHead(302, { location: '/next' }).end()
    response.write('ok')
    response.addTrailers({ sum: '1' })
    response.end()
  })
  const dispatcher = composed(undici, undici.interceptors.redirect({ maxRedirections: 1 }), retryInterceptor())
  const { body, trailers, context } = await undici.request(url, { dispatcher })
  expect([await body.text(), trailers, `${context.history[0]}`]).toEqual(['ok', { sum: '1' }, `${url}/`])

  const hinting = await serve((_, response) =>
    response.writeEarlyHints({ link: '</a>; rel=preload' }, () => response.end()),
  )
  const hints = []
  await undici.request(hinting.url, { dispatcher: agent(), onInfo: ({ statusCode }) => hints.push(statusCode) })
  expect(hints).toEqual([103])
})

test('an upgrade passes through', async () => {
  const { url, server } = await serve()
  server.on('upgrade', (_, socket) => socket.end('HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: test\r\n\r\n'))
  const { socket, headers } = await undici.upgrade(url, { protocol: 'test', dispatcher: agent() })
  socket.destroy()
  expect(headers.upgrade).toBe('test')
})

test('under createFetch, only createFetch retries', async () => {
  const server = await faulty({ script: () => 503 })
  const before = undici.getGlobalDispatcher()
  onTestFinished(() => undici.setGlobalDispatcher(before))
  undici.setGlobalDispatcher(agent({ attempts: 2 }))
  await createFetch({ backoff, attempts: 3 })(server.url)
  expect(server.received).toBe(3)
  await fetch(server.url)
  expect(server.received).toBe(5)
})
