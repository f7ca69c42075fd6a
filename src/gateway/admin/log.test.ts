import { writeFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { command } from '../../../test/support/admin.ts'
import { ask, oneRoute } from '../../../test/support/gateway.ts'
import { faulty } from '../../../test/support/http.ts'

const TRACE_ID = '0af7651916cd43dd8448eb211c80319c'
const TRACE = { traceparent: `00-${TRACE_ID}-b7ad6b7169203331-01`, tracestate: 'a=1', baggage: 'b=secret' }
const route = { name: 'all', backoff: { baseMs: 1 } }
const requests = ({ lines }) => lines.filter(({ event }) => event === 'request')

test('the access log has one line a request and no secret, and every attempt carries the trace', async () => {
  const server = await faulty({ script: [503, 503] })
  const gateway = await command(oneRoute(server, { route, log: { access: true } }))
  const headers = { ...TRACE, authorization: 'secret', cookie: 'secret', 'idempotency-key': 'secret' }
  await ask(gateway, '/orders/"1?token=secret', { headers })
  await ask(gateway, '/a#secret', { headers: { host: 'me:secret@a.test' } })
  await gateway.stop()

  expect(server.requests.map(({ headers }) => headers)).toMatchObject([TRACE, TRACE, TRACE])
  const answered = { route: 'all', upstream: 'app', replica: server.url, status: 200, bytes: 2, attempts: 3 }
  expect(requests(gateway)).toMatchObject([
    { client: '127.0.0.1', method: 'GET', path: '/orders/"1', traceId: TRACE_ID, ...answered },
    { path: '/a', status: 400, error: 'http_request_error' },
  ])
  expect(JSON.stringify(gateway.lines)).not.toContain('secret')
})

test("the access log has the request id that the upstream got, and the caller's own", async () => {
  const server = await faulty()
  const requestHeaders = { 'x-request-id': '$(requestId)' }
  const gateway = await command(oneRoute(server, { route: { requestHeaders }, log: { access: true } }))
  await ask(gateway, '/', { headers: { 'x-request-id': 'x'.repeat(200) } })
  await gateway.stop()
  const requestId = server.requests[0].headers['x-request-id']
  expect(requestId).toMatch(/^[\da-f]{32}$/)
  expect(requests(gateway)).toMatchObject([{ requestId, callerRequestId: 'x'.repeat(128) }])
})

test('a burst leaves one whole line for each request, from workers that share an output', async () => {
  const gateway = await command(oneRoute(await faulty(), { workers: 2, log: { access: true } }))
  const paths = Array.from({ length: 100 }, (_, index) => `/${index}/${'x'.repeat(index * 20)}`)
  await Promise.all(paths.map((path) => ask(gateway, path)))
  await gateway.stop()
  expect(
    requests(gateway)
      .map(({ path }) => path)
      .sort(),
  ).toEqual(paths.sort())
})

test('there is no access log until a reload asks for it, and a refused reload changes nothing', async () => {
  const server = await faulty()
  const gateway = await command(oneRoute(server))
  async function reloadAndAsk(settings, message, path) {
    writeFileSync(gateway.file, JSON.stringify(oneRoute(server, { log: { access: true }, ...settings })))
    gateway.child.kill('SIGHUP')
    await gateway.line(({ msg }) => message.test(msg))
    await ask(gateway, path)
  }
  await reloadAndAsk({ admin: 0 }, /changing `admin` needs a restart/, '/1')
  await reloadAndAsk({ listen: [0, server.port] }, /EADDRINUSE/, '/2')
  await reloadAndAsk({}, /^Reloaded/, '/3')
  await gateway.stop()
  expect(requests(gateway)).toMatchObject([{ path: '/3' }])
})

test('a breaker is logged at once, and what is pending when it stops', async () => {
  const settings = { route: { attempts: 1 }, upstream: { breaker: { failures: 1 } }, log: { summaryMs: 3_600_000 } }
  const gateway = await command(oneRoute(await faulty({ script: [503] }), settings))
  await ask(gateway)
  expect(await gateway.line(({ event }) => event)).toMatchObject({ level: 'warn', msg: 'app: breaker is open' })
  await gateway.stop()
  expect(gateway.lines.at(-1)).toMatchObject({ event: 'summary', calls: 1, causes: { 503: 1 } })
})

test('what is pending is logged even when a second signal cuts the drain short', async () => {
  const server = await faulty({ script: [503, 'hang'] })
  const gateway = await command(oneRoute(server, { route: { attempts: 1 }, log: { summaryMs: 3_600_000 } }))
  await ask(gateway)
  ask(gateway).catch(() => {})
  await server.waitFor(2)
  gateway.stop()
  await gateway.line(({ msg }) => msg === 'Draining')
  await gateway.stop()
  expect(gateway.lines.at(-1)).toMatchObject({ event: 'summary', causes: { 503: 1 } })
})
