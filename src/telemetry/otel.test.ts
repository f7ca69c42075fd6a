import { metrics, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node'
import { beforeEach, expect, onTestFinished, test } from 'vitest'
import { errorWith, hang, many, refused, settled, setUp } from '../../test/support/engine.ts'
import { faulty } from '../../test/support/http.ts'
import { createFetch, policy, retry } from '../index.ts'
import { instrument } from '../otel.ts'

const exporter = new InMemorySpanExporter()
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register()
beforeEach(() => exporter.reset())

const spans = () => exporter.getFinishedSpans()
const ms = ([seconds, nanoseconds]) => seconds * 1000 + nanoseconds / 1e6
const within = (name, run) => trace.getTracer('test').startActiveSpan(name, (span) => run(span.spanContext().spanId))

class Reader extends MetricReader {
  async onShutdown() {}
  async onForceFlush() {}
}

function meters() {
  const reader = new Reader()
  async function read(name) {
    const all = (await reader.collect()).resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics)
    const points = all.find(({ descriptor }) => descriptor.name === name)?.dataPoints ?? []
    return Object.fromEntries(points.map(({ attributes, value }) => [Object.values(attributes).join(' '), value]))
  }
  return { meterProvider: new MeterProvider({ readers: [reader] }), read }
}

function instrumented(options) {
  const { meterProvider, read } = meters()
  onTestFinished(instrument({ meterProvider, ...options }))
  return read
}

test('a retried fetch is a span under its caller, with a client span for each attempt', async () => {
  instrumented()
  const server = await faulty({ script: [503, 'drop'] })
  const fetch = createFetch({ name: 'orders', backoff: () => 1 })
  const callerId = await within('handler', (id) => fetch(`${server.url}/secret?secret`).then(() => id))

  const [first, second, third, call] = spans()
  expect(call).toMatchObject({ name: 'stormless orders', kind: SpanKind.INTERNAL, status: { code: 0 } })
  expect(call.parentSpanContext.spanId).toBe(callerId)
  expect(call.attributes).toEqual({
    'stormless.name': 'orders',
    'stormless.result': 'success',
    'stormless.attempts': 3,
  })
  const request = {
    'http.request.method': 'GET',
    'server.address': '127.0.0.1',
    'server.port': server.port,
    'url.scheme': 'http',
  }
  expect([first, second, third].map(({ attributes }) => attributes)).toEqual([
    { ...request, 'stormless.attempt': 1, 'http.response.status_code': 503, 'error.type': '503' },
    { ...request, 'stormless.attempt': 2, 'http.request.resend_count': 1, 'error.type': 'UND_ERR_SOCKET' },
    { ...request, 'stormless.attempt': 3, 'http.request.resend_count': 2, 'http.response.status_code': 200 },
  ])
  for (const span of [first, second, third]) {
    expect(span).toMatchObject({ name: 'GET', kind: SpanKind.CLIENT })
    expect(span.parentSpanContext.spanId).toBe(call.spanContext().spanId)
    expect(span.status.code).toBe(span === third ? SpanStatusCode.UNSET : SpanStatusCode.ERROR)
  }
})

test('spans have the times of the attempts and the waits between them', async () => {
  instrumented()
  const { retry, run, after } = setUp({ attempts: 2, backoff: () => 300 })
  await run(retry(after(100, refused())))
  const call = spans().at(-1)
  const times = spans().map((span) => [ms(span.startTime) - ms(call.startTime), ms(span.duration)].map(Math.round))
  expect(times).toEqual([
    [0, 100],
    [400, 100],
    [0, 500],
  ])
  expect(call.status.code).toBe(SpanStatusCode.ERROR)
  expect(call.attributes).toMatchObject({ 'error.type': 'attempts', 'stormless.reason': 'attempts' })
})

test('a call that is queued, times out or is cancelled stays in its own trace', async () => {
  instrumented({ spans: 'calls' })
  const { retry, run, clock } = setUp({ concurrency: 1, deadlineMs: 100 })
  const controller = new AbortController()
  const start = (options) => within('caller', (id) => settled(retry(hang, options)).then(() => id))
  const calls = [start({ signal: controller.signal }), start(), start()]
  await clock.advance(10)
  within('someone else', () => controller.abort())
  const ids = await run(Promise.all(calls))
  expect(new Set(spans().map((span) => span.parentSpanContext.spanId))).toEqual(new Set(ids))
  expect(spans()[0]).toMatchObject({ status: { code: 0 }, attributes: { 'stormless.result': 'cancelled' } })
})

test("spans: 'calls' makes attempts events, and 'none' leaves only metrics", async () => {
  const server = await faulty({ script: [503] })
  const stop = instrument({ spans: 'calls' })
  await createFetch({ backoff: () => 1 })(server.url)
  stop()
  const read = instrumented({ spans: 'none' })
  await retry(() => 1)
  expect(spans()).toMatchObject([
    { name: 'stormless fetch', events: [{}, { attributes: { 'http.request.resend_count': 1 } }] },
  ])
  expect(await read('stormless.calls')).toEqual({ 'default success': 1 })
})

test('an unusual method does not name a span', async () => {
  instrumented()
  await createFetch()((await faulty()).url, { method: 'PURGE' })
  expect(spans()[0]).toMatchObject({
    name: 'HTTP',
    attributes: { 'http.request.method': '_OTHER', 'http.request.method_original': 'PURGE' },
  })
})

test('metrics count calls, attempts, reasons and states', async () => {
  const read = instrumented()
  const options = { name: 'db', backoff: () => 250, budget: { ratio: 0, reserve: 1 }, breaker: { failures: 3 } }
  const { retry, once, run, scripted, clock } = setUp(options)
  await run(retry(scripted(refused(), 'ok')))
  await run(retry(scripted(new TypeError('bug'))))
  await run(once(scripted(errorWith({ code: 'ECONNRESET' }))))
  for (let n = 0; n < 2; n++) await run(retry(scripted(refused())))
  expect(await read('stormless.breaker.open')).toEqual({ db: 1 })
  expect(await read('stormless.budget.empty')).toEqual({ db: 1 })
  expect(await read('stormless.unknown_writes')).toEqual({ db: 1 })
  expect(await read('stormless.calls')).toMatchObject({ 'db success': 1, 'db error': 1, 'db gave-up unsafe': 1 })
  expect((await read('stormless.call.duration'))['db success']).toMatchObject({ count: 1, sum: 0.25 })

  await clock.advance(10_000)
  await run(retry(scripted('ok')))
  expect(await read('stormless.breaker.open')).toEqual({ db: 0 })
  expect(await read('stormless.budget.empty')).toEqual({ db: 0 })
})

test('attempts and retries equal what the server counted', async () => {
  const read = instrumented({ spans: 'none' })
  const server = await faulty({ faults: [{ kind: 'error', rate: 0.5 }] })
  const fetch = createFetch({ name: 'a', backoff: () => 1, breaker: false })
  await many(60, () => fetch(server.url).then((response) => response.text()))
  expect(server.received).toBeGreaterThan(60)
  expect(await read('stormless.attempts')).toEqual({ a: server.received })
  expect(await read('stormless.retries')).toEqual({ a: server.received - 60 })
})

test('origins are bounded, and do not crowd out names', async () => {
  const read = instrumented({ maxNames: 2 })
  const fetch = createFetch({ fetch: async () => new Response() })
  for (let n = 0; n < 10; n++) await fetch(`http://${n}.test/`)
  await policy({ name: 'orders' }).retry(() => 1)
  expect(await read('stormless.attempts')).toEqual({ 'http://0.test': 1, 'http://1.test': 1, _OTHER: 8, orders: 1 })
})

test('an SDK that starts later is found', async () => {
  onTestFinished(instrument())
  await retry(() => 1)
  const { meterProvider, read } = meters()
  metrics.setGlobalMeterProvider(meterProvider)
  onTestFinished(() => metrics.disable())
  await retry(() => 1)
  expect(await read('stormless.attempts')).toEqual({ default: 1 })
})

test('bad options are named', () => {
  expect(() => instrument({ spans: true })).toThrow(/`spans` must be 'attempts', 'calls' or 'none'/)
  expect(() => instrument({ meterProvider: {} })).toThrow(/`meterProvider` must be a MeterProvider/)
})
