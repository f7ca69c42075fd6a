import { json } from 'node:stream/consumers'
import { expect, test } from 'vitest'
import { command } from '../../../test/support/admin.ts'
import { ask, oneRoute } from '../../../test/support/gateway.ts'
import { closedServer, faulty, serve } from '../../../test/support/http.ts'
import { startTracing } from './tracing.ts'

const [TRACE_ID, CALLER_ID] = ['0af7651916cd43dd8448eb211c80319c', 'b7ad6b7169203331']
const [SERVER, CLIENT, ERROR] = [2, 3, 2]
const valuesOf = (attributes) => Object.fromEntries(attributes.map(({ key, value }) => [key, Object.values(value)[0]]))

async function collecting() {
  const spans = []
  const collector = await serve(async (request, response) => {
    for (const { resource, scopeSpans } of (await json(request)).resourceSpans) {
      const service = valuesOf(resource.attributes)['service.name']
      spans.push(...scopeSpans[0].spans.map((span) => ({ ...span, service, attributes: valuesOf(span.attributes) })))
    }
    response.end('{}')
  })
  return { spans, env: { OTEL_EXPORTER_OTLP_ENDPOINT: collector.url, OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json' } }
}

test('with OTEL_* set, a collector gets a span for each request, and under it one for each attempt', async () => {
  const { spans, env } = await collecting()
  env.OTEL_SERVICE_NAME = 'edge'
  const server = await faulty({ script: [503] })
  const route = { name: 'orders', path: '/orders', backoff: { baseMs: 1 } }
  const gateway = await command(oneRoute(server, { route, log: { access: true } }), { env })
  const headers = { traceparent: `00-${TRACE_ID}-${CALLER_ID}-01`, tracestate: 'a=1', baggage: 'b=secret' }
  await ask(gateway, '/orders?token=secret', { headers })
  await ask(gateway, '/nowhere')
  await ask(gateway, '/orders', { headers: { traceparent: `00-${TRACE_ID}-${CALLER_ID}-00` } })
  await gateway.stop()

  const [first, second, request, unrouted] = spans
  const attempt = { name: 'GET', kind: CLIENT, traceId: TRACE_ID, parentSpanId: request.spanId }
  expect(spans).toMatchObject([
    { ...attempt, status: { code: ERROR }, attributes: { 'error.type': '503', 'server.port': server.port } },
    { ...attempt, attributes: { 'http.response.status_code': 200, 'http.request.resend_count': 1 } },
    { name: 'GET orders', kind: SERVER, service: 'edge', traceId: TRACE_ID, parentSpanId: CALLER_ID },
    { name: 'GET', kind: SERVER, attributes: { 'http.response.status_code': 404, 'url.path': '/nowhere' } },
  ])
  expect(server.requests.map(({ headers }) => headers)).toMatchObject([
    { ...headers, traceparent: `00-${TRACE_ID}-${first.spanId}-01` },
    { ...headers, traceparent: `00-${TRACE_ID}-${second.spanId}-01` },
    { traceparent: expect.stringMatching(`^00-${TRACE_ID}-.*-00$`) },
  ])
  expect(gateway.lines.find(({ path }) => path === '/nowhere').traceId).toBe(unrouted.traceId)
  expect(JSON.stringify(spans)).not.toContain('secret')
})

test.each([
  ['team=shop', 'stormless'],
  ['team=shop,service.name=edge', 'edge'],
])('with the resource attributes %s, the service is %s', async (attributes, service) => {
  const { spans, env } = await collecting()
  const gateway = await command(oneRoute(await faulty()), { env: { ...env, OTEL_RESOURCE_ATTRIBUTES: attributes } })
  await ask(gateway)
  await gateway.stop()
  expect(spans).toMatchObject([{ service }, { service }])
})

test('a collector that is down fails no request, and no stop', async () => {
  const env = { OTEL_EXPORTER_OTLP_ENDPOINT: (await closedServer()).url }
  const gateway = await command(oneRoute(await faulty()), { env })
  expect((await ask(gateway)).status).toBe(200)
  expect(await gateway.stop()).toEqual([0, null])
})

test.each([
  {},
  { OTEL_SERVICE_NAME: 'edge' },
  { OTEL_TRACES_EXPORTER: 'none' },
  { OTEL_TRACES_EXPORTER: 'console', OTEL_SDK_DISABLED: 'TRUE' },
])('%j starts no tracing', async (env) => {
  expect(await startTracing(expect.fail, env)).toBeUndefined()
})
