import express from 'express'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { parseConfig } from '../src/config/load.ts'
import { startGateway } from '../src/gateway/gateway.ts'
import { createFetch, type PolicyOptions, retryInfo, timeLeft } from '../src/index.ts'
import { guard, idempotency, liftDeadline } from '../src/node.ts'
import { memoryStore } from '../src/stores.ts'
import { seededRandom, VirtualClock } from '../src/testing.ts'
import { FRAMEWORKS } from './support/frameworks.ts'
import { faulty, serve } from './support/http.ts'

const THREE = { attempts: 3, backoff: { baseMs: 1 }, deadlineMs: 50_000 }
const UNPROTECTED = { layer: 'every', budget: false, breaker: false } as const

async function gatewayTo(url: string, route = {}) {
  const routes = [{ path: '/', upstream: 'service', ...THREE, ...route }]
  const config = {
    listen: '127.0.0.1:0',
    trustedProxies: ['127.0.0.1'],
    upstreams: { service: { servers: url } },
    routes,
  }
  const gateway = await startGateway(parseConfig(config))
  onTestFinished(() => gateway.close(0))
  return gateway.url
}

/** Puts services in front of `url`, each on a different framework, and gives the first one's URL. */
async function inFrontOf(url: string, services: number, options: PolicyOptions = {}, before = async () => {}) {
  for (const { serve } of FRAMEWORKS.slice(FRAMEWORKS.length - services)) {
    const [below, fetch] = [url, createFetch({ ...THREE, ...options })]
    const service = await serve({ clock: options.clock, budget: options.budget as false }, async () => {
      await before()
      const response = await fetch(below)
      return { status: response.status, body: await response.text() }
    })
    url = service.url
  }
  return url
}

describe.each([1, 2, 3, 4])('%i layers over a dead leaf', (layers) => {
  test.each([
    ['protections off', 3 ** layers, UNPROTECTED, UNPROTECTED],
    ['nearest', 3, {}, {}],
    ['here', 3, { layer: 'here' }, {}],
  ] as const)('%s: %i calls', async (_name, calls, edge, inner) => {
    const leaf = await faulty({ script: () => 503 })
    const response = await createFetch({ ...THREE, ...edge })(await inFrontOf(leaf.url, layers - 1, inner))
    expect([response.status, leaf.received]).toEqual([503, calls])
  })
})

test.each([
  ['the service', {}, {}, [undefined, '2', '3']],
  ['the gateway', {}, { layer: 'here' }, [undefined, undefined, undefined]],
  ['the client', { layer: 'here' }, {}, [undefined, undefined, undefined]],
] as const)('client → gateway → service makes 3 calls when %s retries', async (_name, client, route, attempts) => {
  const leaf = await faulty({ script: () => 503 })
  const response = await createFetch({ ...THREE, ...client })(await gatewayTo(await inFrontOf(leaf.url, 1), route))
  expect(response.status).toBe(503)
  expect(leaf.requests.map(({ headers }) => headers['request-attempt'])).toEqual(attempts)
})

test("a layer in the middle can own the retries, and the one above it doesn't add its own", async () => {
  const leaf = await faulty({ script: () => 503 })
  const middle = await inFrontOf(await inFrontOf(leaf.url, 1), 1, { layer: 'here' })
  await createFetch(THREE)(middle)
  expect(leaf.requests.map(({ headers }) => [headers['request-retry'], headers['request-attempt']])).toEqual([
    ['none', undefined],
    ['none', undefined],
    ['none', undefined],
  ])
})

test.each(['nearest', 'here'] as const)('%s hides a leaf that fails 5% of the time', async (layer) => {
  const leaf = await faulty({ faults: [{ kind: 'error', rate: 0.05 }], random: seededRandom(1) })
  const url = await inFrontOf(leaf.url, 3)
  const fetch = createFetch({ ...THREE, layer })
  for (let call = 0; call < 300; call++) expect(await (await fetch(url)).text()).toBe('ok')
  expect(leaf.received).toBeGreaterThan(305)
})

test.each([
  { workMs: 100, seen: [500, 400, 300], status: 200, reads: 1 },
  { workMs: 200, seen: [500, 300, 100], status: 'deadline', reads: 0 },
])('each hop sees less of 500 ms, when each takes $workMs', async ({ workMs, ...expected }) => {
  const clock = new VirtualClock()
  const leaf = await faulty({})
  // Hono prints the errors that handlers throw.
  onTestFinished(vi.spyOn(console, 'error').mockImplementation(() => {}).mockRestore)
  const seen = []
  let working: Promise<void>
  const url = await inFrontOf(leaf.url, 3, { clock }, () => {
    seen.push(timeLeft())
    working = clock.advance(workMs)
    return working
  })
  const ended = await createFetch({ clock, deadlineMs: 500 })(url).catch((error) => ({ status: error.reason }))
  await working
  // A request through the leaf's socket comes after any that the last service might still have sent.
  await fetch(`${leaf.url}/flush`)
  expect({ seen, status: ended.status, reads: leaf.received - 1 }).toEqual(expected)
})

describe('a batch job', () => {
  const batch = createFetch({ ...THREE, wait: true })
  const PUT = { method: 'PUT' }

  test.each([
    ['a gateway', gatewayTo, PUT],
    ['a service', (url) => inFrontOf(url, 1), PUT],
    ['both', async (url) => gatewayTo(await inFrontOf(url, 1)), PUT],
    ['a key', (url) => gatewayTo(url, { idempotency: 'upstream' }), { method: 'POST', idempotencyKey: true }],
  ])('comes back after a layer below has given up: %s', async (_name, front, init) => {
    const leaf = await faulty({ script: () => (leaf.received <= 3 ? 503 : 200) })
    const response = await batch(await front(leaf.url), init)
    expect([response.status, retryInfo(response).attempts, leaf.received]).toEqual([200, 2, 4])
  })

  describe.each(FRAMEWORKS)('never repeats a request for which a $name service has written', ({ serve }) => {
    const INVITATION = { 'x-should-retry': 'false', 'retry-later': 'true', 'retry-after': '1' }
    const fetch = createFetch(THREE)
    const asBadGateway = async (url) => (await serve({}, async () => ({ status: (await fetch(url)).status + 2 }))).url

    test.each([
      ['and failed', { status: 503 }, gatewayTo],
      ['and named a time', { status: 429, headers: { 'retry-after-ms': '1' } }, gatewayTo],
      ['and relayed an invitation', { status: 503, headers: INVITATION }, gatewayTo],
      ['further down', { status: 503 }, async (url) => gatewayTo(await inFrontOf(url, 1))],
      ['further down, and answered 500', { status: 500 }, asBadGateway],
    ])('%s', async (_name, answer, front) => {
      const ledger = await faulty()
      const writer = await serve({}, () => fetch(ledger.url, { method: 'POST' }).then(() => answer))
      const response = await batch(await front(writer.url))
      expect([retryInfo(response).reason, ledger.received]).toEqual(['retried-below', 1])
    })

    test.each([
      ['or said that it would', liftDeadline],
      ['with a key that may change', (url) => fetch(url, { method: 'POST', idempotencyKey: crypto.randomUUID() })],
    ])('%s', async (_name, write) => {
      const [dead, ledger] = [await faulty({ script: () => 503 }), await faulty()]
      const writer = await serve({}, async () => {
        await write(ledger.url)
        return createFetch(THREE)(dead.url).then(({ status }) => ({ status }))
      })
      expect([retryInfo(await batch(writer.url, PUT)).reason, dead.received]).toEqual(['retried-below', 3])
    })
  })

  test('comes back to a service whose write failed, if that had the key of its request', async () => {
    const bank = await faulty({ script: () => (bank.received <= 3 ? 503 : 200) })
    const charge = () => createFetch(THREE)(bank.url, { method: 'POST', idempotencyKey: 'order-1' })
    const service = await FRAMEWORKS[0].serve({}, async () => ({ status: (await charge()).status }))
    const response = await batch(service.url, { ...PUT, idempotencyKey: 'order-1' })
    expect([response.status, bank.received]).toEqual([200, 4])
  })

  test('comes back to a handler that is declared safe to run again, which sends the same key', async () => {
    const bank = await faulty()
    const stock = await faulty({ script: () => (stock.received <= 3 ? 503 : 200) })
    const keys = idempotency({ store: memoryStore(), scope: 'single-tenant', rerun: true })
    const app = express().use(guard(), keys, async (req, res) => {
      await createFetch(THREE)(bank.url, { method: 'POST', idempotencyKey: req.idempotency.deriveKey('charge') })
      res.sendStatus((await createFetch(THREE)(stock.url)).status)
    })
    const response = await batch((await serve(app)).url, { method: 'POST', idempotencyKey: true })
    const sentKeys = new Set(bank.requests.map(({ headers }) => headers['idempotency-key']))
    expect([response.status, bank.received, sentKeys.size]).toEqual([200, 2, 1])
  })

  test('comes back to a guard that found it too late', async () => {
    const service = await faulty({ middleware: guard({ minMs: 60_000 }) })
    // With a breaker it would wait this out as an outage.
    expect(retryInfo(await createFetch({ ...THREE, wait: true, breaker: false })(service.url))).toMatchObject({
      attempts: 3,
    })
  })
})

test('1,000 one-shot clients add at most 15% to the load of a failing service', async () => {
  const service = await faulty({ script: () => 503, middleware: guard({ clock: new VirtualClock() }) })
  const oneShot = async () => (await createFetch({ backoff: { baseMs: 1 } })(service.url)).text()
  for (let wave = 0; wave < 20; wave++) await Promise.all(Array.from({ length: 50 }, oneShot))
  expect(service.received).toBeGreaterThan(1000)
  expect(service.received).toBeLessThanOrEqual(1150)
})
