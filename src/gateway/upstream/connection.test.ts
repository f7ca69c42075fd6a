import { once } from 'node:events'
import { createServer as createHttpServer } from 'node:http'
import { createServer } from 'node:net'
import { expect, onTestFinished, test } from 'vitest'
import { ask, gatewayTo, open, read } from '../../../test/support/gateway.ts'
import { faulty, serve } from '../../../test/support/http.ts'
import { until } from '../../../test/support/waiting.ts'

const OK = 'HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok'
const KEPT = OK.replace('\r\n', '\r\nConnection: keep-alive\r\n')
const ONCE = { route: { attempts: 1 }, upstream: { breaker: false } }
const post = (gateway) => ask(gateway, '/', { method: 'POST', body: 'order' })

/** A server that writes its own bytes. `answer` gets the socket, and how many requests it has had. */
async function bareServer(answer) {
  const sockets = []
  const server = createServer((socket) => {
    let requests = 0
    sockets.push(socket.on('error', () => {}).on('data', () => answer(socket, ++requests)))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  return { url: `http://127.0.0.1:${server.address().port}`, sockets }
}

test.each([
  ['an unasked 100 Continue', `HTTP/1.1 100 Continue\r\n\r\n${OK}`],
  ['a repeated, equal length', OK.replace('\r\n', '\r\nContent-Length: 2\r\n')],
])('an answer with %s is served', async (_, text) => {
  const gateway = await gatewayTo(await bareServer((socket) => socket.write(text)), ONCE)
  expect(await post(gateway)).toMatchObject({ status: 200, text: 'ok', headers: { 'content-length': '2' } })
})

test('a control character in a header or a trailer becomes a space', async () => {
  const text = 'HTTP/1.1 200 OK\r\nA: b\x1bc\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nD: e\x7ff\r\n\r\n'
  const response = await open(await gatewayTo(await bareServer((socket) => socket.write(text)), ONCE)).end().response
  expect([(await read(response)).text, response.headers.a, response.trailers.d]).toEqual(['ok', 'b c', 'e f'])
})

test('no write goes to a server that reads one request a connection, and is slow to close it', async () => {
  const server = await bareServer((socket, requests) => (requests === 1 ? socket.write(OK) : socket.destroy()))
  const gateway = await gatewayTo(server, ONCE)
  for (let count = 0; count < 5; count++) expect((await post(gateway)).status).toBe(200)
})

test.each([
  [{}, 1, 'keep-alive'],
  [{ keepAliveMs: 0 }, 3, 'close'],
])('with %j, three writes take %i connections', async (upstream, connections, header) => {
  const echo = (request, response) => request.resume().on('end', () => response.end(request.headers.connection))
  const server = await serve(echo, (handler) => createHttpServer({ keepAliveTimeout: 60_000 }, handler))
  const gateway = await gatewayTo(server, { upstream })
  for (let count = 0; count < 3; count++) expect((await post(gateway)).text).toBe(header)
  expect(server.connections).toBe(connections)
})

test.each([
  ['with it', (socket) => socket.write(KEPT + KEPT.replace(/ok$/, 'no'))],
  ['later', (socket) => socket.write(KEPT, () => setTimeout(() => socket.write(KEPT.replace(/ok$/, 'no')), 20))],
])('bytes that follow an answer, %s, end its connection and reach no one', async (_, answer) => {
  const server = await bareServer(answer)
  const gateway = await gatewayTo(server, { upstream: { keepAliveMs: 600_000 } })
  expect((await ask(gateway)).text).toBe('ok')
  await until(() => expect(server.sockets[0].destroyed).toBe(true))
  expect((await ask(gateway)).text).toBe('ok')
})

test.each([
  ['resetAndDestroy', 'broken'],
  ['end', 3000],
])('a body of no stated length whose last bytes arrive with %s() is %s', async (close, expected) => {
  const server = await bareServer((socket) => socket.write('HTTP/1.1 200 OK\r\n\r\n'))
  const response = await open(await gatewayTo(server)).end().response
  server.sockets[0].write(Buffer.alloc(3000))
  server.sockets[0][close]()
  expect(
    await read(response).then(
      ({ bytes }) => bytes.length,
      () => 'broken',
    ),
  ).toBe(expected)
})

test('a switch of protocols that was not asked for gets 502', async () => {
  const server = await bareServer((socket) => socket.write('HTTP/1.1 101 Go\r\nUpgrade: websocket\r\n\r\n'))
  expect((await ask(await gatewayTo(server))).headers['proxy-status']).toMatch('http_protocol_error')
})

test("a caller's timeout is passed on under its own name, with the time that is left", async () => {
  const server = await faulty()
  const gateway = await gatewayTo(server, { route: { deadlineMs: 50_000 } })
  await ask(gateway, '/', { headers: { 'grpc-timeout': '1M', 'connect-timeout-ms': 70_000 } })
  await ask(gateway, '/', { headers: { 'x-envoy-expected-rq-timeout-ms': 40_000 } })
  const told = server.requests.map(({ headers }) => Object.entries(headers).filter(([name]) => /timeout/.test(name)))
  const [first, second] = told.map(Object.fromEntries)
  const [route, caller] = [first, second].map((headers) => headers['request-timeout-ms'])
  expect(first).toEqual({ 'request-timeout-ms': route, 'connect-timeout-ms': route, 'grpc-timeout': `${route}m` })
  expect(second).toEqual({ 'request-timeout-ms': caller, 'x-envoy-expected-rq-timeout-ms': caller })
  expect([Math.ceil(route / 10_000), Math.ceil(caller / 10_000)]).toEqual([5, 4])
})
