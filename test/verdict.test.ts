// "May this run again?" has one answer, whatever the status, the kind of write and the kind of hop.
import express from 'express'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { createFetch, detached, policy, retryInfo } from '../src/index.ts'
import { guard, idempotency, liftDeadline } from '../src/node.ts'
import { memoryStore } from '../src/stores.ts'
import { settled, status as statusError } from './support/engine.ts'
import { FRAMEWORKS } from './support/frameworks.ts'
import { gatewayTo } from './support/gateway.ts'
import { faulty, serve } from './support/http.ts'

const THREE = { attempts: 3, backoff: { baseMs: 1, capMs: 1 }, deadlineMs: 50_000 }
const SOON = { 'retry-after-ms': '1' }
const STATUSES = [408, 429, 500, 502, 503, 504]

/** Counts what would take effect: each keyless request, and each key once. `/hang` never answers. */
async function openBank() {
  const bank = { effects: new Map(), onHang() {} }
  const { url } = await serve((req, res) => {
    const effects = bank.effects.get(req.url) ?? new Set()
    bank.effects.set(req.url, effects.add(req.headers['idempotency-key'] ?? req))
    if (req.url.endsWith('/hang')) bank.onHang()
    else res.end()
  })
  const fetch = createFetch()
  const send = (path, init) => fetch(url + path, { method: 'POST', ...init }).then((response) => response.text())
  return Object.assign(bank, { send, count: (path) => bank.effects.get(path)?.size ?? 0 })
}

const put = (url, key) =>
  createFetch(THREE)(url, { method: 'PUT', idempotencyKey: key }).then((answer) => answer.text())

/** Each hop stands before `handler(stableKey)`, which gives the status to fail with. It returns what makes one call. */
const guarded = (framework, front) => async (handler) => {
  let key
  const service = await framework.serve({ budget: false }, async () => ({ status: await handler(key), headers: SOON }))
  const { url } = front ? await front(service) : service
  return () => {
    key = crypto.randomUUID()
    return put(url, key)
  }
}
const twoReplicas = async (service) => {
  const twin = await serve((req, res) => service.server.emit('request', req, res))
  return gatewayTo([service, twin], { route: THREE, upstream: { budget: false, breaker: false } })
}
const keyed = (rerun) => async (handler) => {
  const keys = idempotency({ store: memoryStore(), scope: 'single-tenant', rerun })
  const app = express().use(guard({ budget: false }), keys, async (req, res) => {
    res.set(SOON).sendStatus(await handler(req.idempotency.deriveKey('charge')))
  })
  const { url } = await serve(app)
  return () => put(url, true)
}
const nested = (layer) => async (handler) => () =>
  settled(
    policy({ ...THREE, layer }).retry(async ({ idempotencyKey }) => {
      throw statusError(await handler(idempotencyKey), SOON)
    }),
  )

const exceptOn500 = (status) => status !== 500
const HOPS = [
  ...['nearest', 'here', 'every'].map((layer) => [`a policy with layer ${layer}`, nested(layer), exceptOn500]),
  ...FRAMEWORKS.map((framework) => [`a guard on ${framework.name}`, guarded(framework), exceptOn500]),
  ['a gateway to two replicas', guarded(FRAMEWORKS[0], twoReplicas), exceptOn500],
  ['keys', keyed(false), () => false],
  ['keys with rerun', keyed(true), (status) => status > 500],
]

function abandonPut(bank, path) {
  const controller = new AbortController()
  bank.onHang = () => controller.abort()
  return settled(bank.send(path, { method: 'PUT', signal: controller.signal }))
}

/** A write, and how many effects it has when its handler may be repeated. */
const WRITES = [
  ['a read', (bank, path) => bank.send(path, { method: 'GET' }), 3],
  ['a PUT', (bank, path) => bank.send(path, { method: 'PUT' }), 3],
  ['a PUT that may still land', abandonPut, 1],
  ['a keyless POST', (bank, path) => bank.send(path), 1],
  ['a key that the library made up', (bank, path) => bank.send(path, { idempotencyKey: true }), 1],
  ['a key that the handler made up', (bank, path) => bank.send(path, { idempotencyKey: crypto.randomUUID() }), 1],
  ['a stable key', (bank, path, key) => bank.send(path, { idempotencyKey: key }), 1],
  ['once', (bank, path) => policy().once(() => detached(() => bank.send(path))), 1],
]

describe.each(HOPS)('behind %s', (_hop, build, repeats) => {
  test.each(WRITES)('%s', async (name, write, effects) => {
    const bank = await openBank()
    let status
    let runs
    const path = () => `/${status}${write === abandonPut ? '/hang' : ''}`
    const call = await build(async (key) => {
      runs++
      await write(bank, path(), key)
      return status
    })
    for (status of STATUSES) {
      runs = 0
      await call()
      expect([status, bank.count(path())]).toEqual([status, repeats(status) ? effects : 1])
      if (name === 'a stable key') expect([status, runs]).toEqual([status, repeats(status) ? 3 : 1])
    }
  })
})

test.each(HOPS.filter(([name]) => !name.startsWith('a policy')))(
  'liftDeadline() is final behind %s',
  async (_, build) => {
    let runs = 0
    const call = await build(() => {
      runs++
      liftDeadline()
      return 503
    })
    await call()
    expect(runs).toBe(1)
  },
)

test.each(STATUSES)('a gateway and its caller retry a %i at one layer', async (status) => {
  const upstream = await serve((_req, res) => {
    upstream.received = (upstream.received ?? 0) + 1
    res.writeHead(status, SOON).end()
  })
  await put((await gatewayTo(upstream, { route: THREE })).url)
  expect(upstream.received).toBe(status === 500 ? 1 : 3)
})

test('a GET that a route does not retry says why, and is left to its caller', async () => {
  const upstream = await faulty({ script: () => 'drop' })
  const gateway = await gatewayTo(upstream, { route: { retryOn: ['timeout'] } })
  const response = await createFetch(THREE)(gateway.url)
  expect([(await response.json()).reason, retryInfo(response).attempts, upstream.received]).toEqual(['excluded', 3, 3])
})

describe.each(FRAMEWORKS)('a write that a $name handler leaves running', (framework) => {
  test.each([
    ['is refused once a PUT has failed', 'PUT', 503, 0],
    ['goes ahead once a keyless POST has failed, which no caller repeats', 'POST', 503, 1],
    ['goes ahead after a success', 'PUT', 200, 1],
  ])('%s', async (_name, method, status, effects) => {
    const bank = await openBank()
    const late = []
    let release
    const released = new Promise((resolve) => (release = resolve))
    const service = await framework.serve({}, () => {
      late.push(settled(released.then(() => bank.send('/late'))))
      return { status }
    })
    await createFetch(THREE)(service.url, { method, body: '{}', headers: { 'content-type': 'application/json' } })
    release()
    const [first] = await Promise.all(late)
    expect(bank.count('/late')).toBe(effects)
    expect(String(first)).toMatch(effects ? /^$/ : /detached\(\)/)
  })
})

test('over random handlers, with parallel branches and late writes, no unsafe write lands twice', async () => {
  const bank = await openBank()
  const step = fc.record({
    write: fc.constantFrom(...WRITES.filter(([, write]) => write !== abandonPut)),
    // Turns of the event loop before it starts, which differ from one run of the handler to the next.
    turns: fc.array(fc.nat(30), { minLength: 3, maxLength: 3 }),
    retried: fc.boolean(),
  })
  const handlers = fc.record({
    hop: fc.nat(HOPS.length - 1),
    status: fc.constantFrom(...STATUSES),
    branches: fc.array(fc.record({ awaited: fc.boolean(), steps: fc.array(step, { minLength: 1, maxLength: 2 }) }), {
      minLength: 1,
      maxLength: 3,
    }),
  })
  let handler
  const calls = await Promise.all(HOPS.map(([, build]) => build((key) => handler(key))))
  let story = 0
  let repeated = 0
  const property = fc.asyncProperty(handlers, async ({ hop, status, branches }) => {
    const running = []
    const unsafe = new Set()
    let runs = 0
    story++
    async function follow({ steps }, branch, run, key) {
      for (const [index, { write, turns, retried }] of steps.entries()) {
        const [, send, effects] = write
        const path = `/${story}/${branch}/${index}`
        if (effects === 1) unsafe.add(path)
        for (let turn = 0; turn < turns[run % 3]; turn++) await new Promise(setImmediate)
        await (retried ? policy(THREE).retry(() => send(bank, path, key)) : send(bank, path, key))
      }
    }
    handler = async (key) => {
      const run = runs++
      const started = branches.map((branch, index) => settled(follow(branch, index, run, key)))
      running.push(...started)
      await Promise.all(started.filter((_, index) => branches[index].awaited))
      return status
    }
    await calls[hop]()
    await Promise.all(running)
    if (runs > 1) repeated++
    expect([...unsafe].filter((path) => bank.count(path) > 1)).toEqual([])
  })
  await fc.assert(property, { seed: 20270106, numRuns: 200 })
  expect(repeated).toBeGreaterThan(40)
})
