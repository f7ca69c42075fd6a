import { setTimeout as sleep } from 'node:timers/promises'
import { expect, test, vi } from 'vitest'
import { serve } from '../../test/support/http.ts'
import { PATIENT } from '../../test/support/stores.ts'
import { EVENTUALLY, latch } from '../../test/support/waiting.ts'
import { MAX_TIMER_MS } from '../base/clock.ts'
import { createFetch, timeLeft, withDeadline } from '../index.ts'
import { guard } from '../node.ts'
import { flushStore, listUnknown, memoryStore, resolveUnknown, runOnce } from '../stores.ts'

function setUp() {
  const store = memoryStore()
  const once = (work, options?) =>
    runOnce({ store, scope: 'jobs', key: 'k', rerun: false, ...PATIENT, ...options }, work)

  /** Starts work whose process seems dead, since its renewals do not arrive. Returns a way to let it finish. */
  async function stall(options?) {
    const [started, resumed] = [latch(), latch()]
    const cutOff = { ...store, renew: async () => true }
    const work = (handle) => {
      started.open(handle)
      return resumed
    }
    const first = once(work, { store: cutOff, leaseMs: 5, ...options })
    const handle = await started
    await expect.poll(() => listUnknown(store), EVENTUALLY).toHaveLength(1)
    const finish = (value) => {
      resumed.open(value)
      return first
    }
    return { handle, finish }
  }
  return { store, once, stall }
}

const never = () => expect.unreachable('The work ran again')
const refused = (call, reason) => expect(call).rejects.toMatchObject({ name: 'IdempotencyError', reason })
const boom = () => Promise.reject(new Error('boom'))

test('later calls get the first value', async () => {
  const { once } = setUp()
  expect(await once(() => ({ paid: 5 }))).toEqual({ paid: 5 })
  expect(await once(never)).toEqual({ paid: 5 })
  expect(await once(() => 'own', { scope: 'other' })).toBe('own')
  await once(() => {}, { key: 'void' })
  expect(await once(never, { key: 'void' })).toBeUndefined()
})

test('other input is refused; the order of its properties does not count', async () => {
  const { once } = setUp()
  await once(() => 1, { input: { a: 1n, b: new Map([[1, 2]]) } })
  expect(await once(never, { input: { b: new Map([[1, 2]]), a: 1n } })).toBe(1)
  await refused(once(never, { input: { a: 1n, b: new Map([[1, 3]]) } }), 'mismatch')

  const odd = (n, at) => ({ key: 'odd', input: [JSON.parse(`{"__proto__":${n},"toJSON":1}`), new Date(at)] })
  await once(() => 2, odd(1, 1))
  expect(await once(never, odd(1, 1))).toBe(2)
  for (const other of [odd(2, 1), odd(1, 2)]) await refused(once(never, other), 'mismatch')
})

test('options are checked, and the caller must choose what a throw means', async () => {
  const { once } = setUp()
  await expect(once(never, { rerun: undefined })).rejects.toThrow('rerun: true')
  await expect(once(never, { key: undefined })).rejects.toThrow('`key` is required')
  await expect(once(never, { store: undefined })).rejects.toThrow('`store` is required')
  await expect(once(never, { ttlMs: Infinity })).rejects.toThrow('`ttlMs`')
  await expect(once(never, { transaction: true })).rejects.toThrow('postgresStore')
})

test('a throw is recorded, unless the work is safe to rerun or released its key', async () => {
  const { once } = setUp()
  await expect(once(boom, { rerun: true })).rejects.toThrow(/^boom$/)
  await expect(once(({ release }) => boom(release()))).rejects.toThrow(/^boom$/)
  await expect(once(boom)).rejects.toThrow(/^boom$/)
  await expect(once(never)).rejects.toThrow('ran before and threw: boom')
})

test.each([
  ['too large', 'x'.repeat(101)],
  ['not JSON', 1n],
])('a value that is %s is returned once, and its work is not run again', async (_, value) => {
  const { once } = setUp()
  expect(await once(() => value, { maxResponseBytes: 100 })).toBe(value)
  await refused(once(never), 'not-kept')
})

test('an unknown outcome stays unknown, and its first owner may still finish', async () => {
  const { store, once, stall } = setUp()
  const { finish } = await stall({ ttlMs: 60_000 })
  await refused(once(never), 'outcome-unknown')
  await refused(once(never, { reconcile: () => undefined, rerun: true }), 'outcome-unknown')
  await refused(once(never, { reconcile: boom }), 'outcome-unknown')
  await refused(once(never, { reconcile: () => ({ paid: true }) }), 'outcome-unknown')
  await finish('late')
  expect(await once(never)).toBe('late')
  expect(await listUnknown(store)).toEqual([])
})

test('reconcile settles it with a value, which the first owner cannot overwrite', async () => {
  const { once, stall } = setUp()
  const onError = vi.fn()
  const { handle, finish } = await stall({ onError })
  const reconcile = ({ deriveKey }) => ({ value: deriveKey('bank') })
  expect(await once(never, { reconcile })).toBe(handle.deriveKey('bank'))
  await finish('late')
  expect(await once(never)).toBe(handle.deriveKey('bank'))
  expect(onError.mock.calls[0][0].message).toMatch('was settled')
})

test.each([{ rerun: true }, { reconcile: () => 'rerun' }])(
  '%o runs it once more, with the same keys',
  async (options) => {
    const { once, stall } = setUp()
    const { handle } = await stall()
    const work = vi.fn(({ deriveKey }) => deriveKey('bank'))
    await Promise.allSettled(Array.from({ length: 20 }, () => once(work, options)))
    expect(work).toHaveBeenCalledTimes(1)
    expect(await once(never)).toBe(handle.deriveKey('bank'))
    expect(await once(work, { scope: 'other' })).not.toBe(handle.deriveKey('bank'))
    expect(handle.deriveKey('mail')).not.toBe(handle.deriveKey('bank'))
  },
)

test('a verdict whose answer is lost leaves the outcome unknown, not the key free', async () => {
  const { store, once, stall } = setUp()
  await stall()
  const claim = (id, each) => store.claim(id, each).then((record) => (each.replacing ? boom() : record))
  await refused(once(never, { store: { ...store, claim }, reconcile: () => ({ value: 1 }) }), 'store-down')
  await vi.waitFor(() => refused(once(never), 'outcome-unknown'), EVENTUALLY)
})

test('an operator lists and settles unknown outcomes', async () => {
  const { store, once, stall } = setUp()
  await stall()
  expect(await listUnknown(store, { scope: 'other' })).toEqual([])
  const [{ id, key }] = await listUnknown(store, { scope: 'jobs' })
  expect(key).toBe('k')
  await expect(resolveUnknown(store, id, { status: 200 })).rejects.toThrow('{ value }')
  expect(await resolveUnknown(store, id, { value: 7 })).toBe(true)
  expect(await resolveUnknown(store, id, 'rerun')).toBe(false)
  expect(await once(never)).toBe(7)

  await stall({ key: 'again' })
  await resolveUnknown(store, (await listUnknown(store))[0].id, 'rerun')
  expect(await once(() => 'second', { key: 'again' })).toBe('second')
})

test('work that never ends becomes unknown after maxRunMs', async () => {
  const { once } = setUp()
  once(latch, { leaseMs: 30, maxRunMs: 50 })
  await sleep(1)
  await vi.waitFor(() => refused(once(never), 'outcome-unknown'), EVENTUALLY)
})

test('a store that fails after the work: the value is returned, and recorded when the store is back', async () => {
  const { store, once } = setUp()
  const finish = vi.fn(boom)
  const onError = () => JSON.parse('a broken logger')
  const logged = vi.spyOn(console, 'error').mockImplementation(() => {})
  expect(await once(() => 'paid', { store: { ...store, finish }, onError })).toBe('paid')
  expect(logged).toHaveBeenCalledTimes(1)
  await refused(once(never), 'running')
  finish.mockImplementation(store.finish)
  await vi.waitFor(async () => expect(await once(never)).toBe('paid'), EVENTUALLY)
})

test("in a guarded request, the caller's deadline stops applying once the key is claimed", async () => {
  const { once } = setUp()
  const guarded = guard()
  const { url } = await serve((req, res) => guarded(req, res, async () => res.end(await once(() => `${timeLeft()}`))))
  expect(await (await fetch(url, { headers: { 'request-timeout-ms': '50000' } })).text()).toBe(`${MAX_TIMER_MS}`)
})

test('every claim that a stalled store takes late is given back, however many there are', async () => {
  const { store, once } = setUp()
  const [resumed, held] = [latch(), new Set()]
  const stalled = {
    ...store,
    claim: (id, claim) => resumed.then(() => held.add(id) && { state: 'running', ...claim }),
    release: async (id) => void held.delete(id),
  }
  const call = (_, n) => once(never, { store: stalled, key: `${n}`, storeTimeoutMs: 1 }).catch((error) => error.reason)
  expect(new Set(await Promise.all(Array.from({ length: 10_100 }, call)))).toEqual(new Set(['store-down']))
  resumed.open()
  await sleep(0)
  expect(held.size).toBe(0)
})

test.each([{ rerun: false }, { rerun: true }])(
  '%o: work that outlives an outage of the store is neither unknown nor run again, even to a process that saw no outage',
  async (options) => {
    const { store, once } = setUp()
    const [started, finish] = [latch(), latch()]
    const renew = vi.fn(boom)
    const first = once(() => started.open() ?? finish, { store: { ...store, renew }, leaseMs: 1000 })
    await started
    await expect.poll(() => listUnknown(store), EVENTUALLY).toHaveLength(1)
    const retry = once(never, options)
    renew.mockImplementation(store.renew)
    await refused(retry, 'running')
    finish.open('paid')
    expect([await first, await once(never)]).toEqual(['paid', 'paid'])
  },
)

test('a caller with no time to wait for the owner of a lapsed lease is told to come back', async () => {
  const { once, stall } = setUp()
  await stall({ leaseMs: 1000 })
  await refused(
    withDeadline(100, () => once(never)),
    'running',
  )
})

test('flushStore waits for a result that the store missed', async () => {
  const { store, once } = setUp()
  const failing = { ...store, finish: vi.fn(boom) }
  await once(() => 'paid', { store: failing })
  expect(await flushStore(failing, { timeoutMs: 20 })).toBe(false)
  failing.finish.mockImplementation(store.finish)
  expect(await flushStore(failing, { timeoutMs: 30_000 })).toBe(true)
  expect(await once(never)).toBe('paid')
})

test.each([
  ['throws the error of a broken connection', (url) => fetch(url, { method: 'POST' })],
  ['hides that a write gave up', (url) => createFetch()(url, { method: 'POST' }).catch(boom)],
])('work that %s is listed as unknown, not recorded as failed', async (_, pay) => {
  const { store, once } = setUp()
  const { url } = await serve((req) => req.socket.destroy())
  await expect(once(() => pay(url))).rejects.toThrow()
  expect(await listUnknown(store)).toMatchObject([{ key: 'k' }])
})
