// A key store under more load than it can carry. Time is faked, so the store's capacity is exact.
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { seededRandom } from '../lab/random.ts'
import { listUnknown, memoryStore, runOnce } from '../stores.ts'

const CONNECTIONS = 10
const TRIP_MS = 20
/** Each request takes two trips. */
const CAPACITY = (CONNECTIONS * 1000) / TRIP_MS / 2

beforeEach(() => {
  vi.useFakeTimers()
  vi.spyOn(Math, 'random').mockImplementation(seededRandom(1))
})
afterEach(() => {
  vi.useRealTimers()
  vi.restoreAllMocks()
})

const sleep = (ms) => new Promise((resume) => setTimeout(resume, ms))

/** A store behind a driver's pool, which sends all that it is given in order, however late. */
function pooledStore({ skipsLateClaims = false } = {}) {
  const inner = memoryStore({ maxKeys: 100_000 })
  const freeAt = Array(CONNECTIONS).fill(0)
  const pooled =
    (method) =>
    async (...args) => {
      const startsAt = Math.max(freeAt[0], performance.now())
      if (skipsLateClaims && startsAt >= args[1].giveUpAt) return sleep(startsAt - performance.now())
      const doneAt = startsAt + TRIP_MS
      freeAt.shift()
      freeAt.push(doneAt)
      await sleep(doneAt - performance.now())
      return inner[method](...args)
    }
  const writes = ['claim', 'renew', 'finish', 'release'].map((method) => [method, pooled(method)])
  return {
    store: { ...inner, ...Object.fromEntries(writes) },
    pause: (ms) => freeAt.fill(performance.now() + ms),
  }
}

/** New keys arrive at a fixed rate, whatever becomes of them. */
function traffic(store) {
  const ended = []
  let sent = 0
  async function send(perSecond, ms) {
    for (let passed = 0; passed < ms; passed += TRIP_MS) {
      for (let n = 0; n < (perSecond * TRIP_MS) / 1000; n++) {
        const key = `${sent++}`
        const end = (ok) => () => ended.push({ key, ok, at: performance.now() })
        runOnce({ store, scope: 's', key, rerun: false, onError() {} }, () => key).then(end(true), end(false))
      }
      await vi.advanceTimersByTimeAsync(TRIP_MS)
    }
  }
  return { send, between: (from, to) => ended.filter(({ at }) => at > from && at <= to) }
}

test('at twice its capacity, a store still carries 90% of that capacity', async () => {
  const { send, between } = traffic(pooledStore().store)
  await send(2 * CAPACITY, 2000)
  const from = performance.now()
  await send(2 * CAPACITY, 4000)
  const ended = between(from, from + 4000)
  expect(ended.filter(({ ok }) => ok).length / 4).toBeGreaterThanOrEqual(0.9 * CAPACITY)
  expect(ended.some(({ ok }) => !ok)).toBe(true)
})

test('within 1 s of an 8 s pause nothing is refused, and no refused key is left stuck', async () => {
  // As postgresStore does.
  const { store, pause } = pooledStore({ skipsLateClaims: true })
  const { send, between } = traffic(store)
  const rate = 0.6 * CAPACITY
  await send(rate, 1000)
  pause(8000)
  await send(rate, 8000)
  const backAt = performance.now()
  await send(rate, 3000)
  expect(between(0, backAt).filter(({ ok }) => !ok).length).toBeGreaterThan(6 * rate)
  const after = between(backAt + 1000, Infinity)
  expect(after.length).toBeGreaterThanOrEqual(1.9 * rate)
  expect(after.filter(({ ok }) => !ok)).toEqual([])

  await vi.advanceTimersByTimeAsync(20_000)
  expect(await listUnknown(store)).toEqual([])
})
