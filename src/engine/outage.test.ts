import { describe, expect, test } from 'vitest'
import { errorWith, hang, many, setUp, status } from '../../test/support/engine.ts'
import { createFetch } from '../index.ts'
import { seededRandom } from '../lab/random.ts'
import { VirtualClock } from '../lab/virtual-clock.ts'

const MINUTE = 60_000

/** Fifty clients that each make one call a second. */
async function quietFleet(seconds, isDown, seed) {
  const clock = new VirtualClock()
  const random = seededRandom(seed)
  let sent = 0
  const service = async () => {
    sent++
    await clock.sleep(5)
    if (isDown(clock.now())) throw status(503)
  }
  const client = async (n) => {
    const { retry } = setUp({ clock, onEvent: undefined }, seed * 100 + n)
    await clock.sleep(random() * 1000)
    return many(seconds, (second) => clock.sleep(second * 1000).then(() => retry(service)))
  }
  const results = (await clock.run(many(50, client))).flat()
  return { load: sent / results.length, lost: results.filter(Boolean).length }
}

describe('a quiet fleet', () => {
  test.each([
    [8, 2],
    [60, 1.2],
  ])('over %i s puts at most %f× load on a dead service', async (seconds, most) => {
    for (const seed of [1, 2]) expect((await quietFleet(seconds, () => true, seed)).load).toBeLessThanOrEqual(most)
  })

  test('loses nothing to a blip', async () => {
    expect((await quietFleet(5, (now) => now > 2000 && now < 2300, 3)).lost).toBe(0)
  })

  test('a lone call outlasts a restart of a second 98% of the time', async () => {
    const clock = new VirtualClock()
    const service = () => (clock.now() < 1000 ? Promise.reject(status(503)) : undefined)
    const random = seededRandom(4)
    const results = await clock.run(many(4000, () => setUp({ clock, random }).retry(service)))
    expect(results.filter(Boolean).length).toBeLessThanOrEqual(80)
  })

  test('calls that wait their turn go on once another succeeds', async () => {
    const { retry, run, clock } = setUp()
    const service = () => (clock.now() < 4500 ? Promise.reject(status(503)) : clock.now())
    const [, ...joiners] = await run(many(6, (n) => clock.sleep(n * 1000).then(() => retry(service))))
    for (const endedAt of joiners) expect(endedAt).toBeLessThan(7500)
  })
})

describe('a batch job', () => {
  const job = (options) => {
    const kit = setUp({ wait: true, onEvent: undefined, ...options })
    const sent = new Map()
    /** `fault` gives an item's error, or `hang`. */
    const item = (n, fault) =>
      kit.retry(async () => {
        sent.set(n, (sent.get(n) ?? 0) + 1)
        const error = fault(n, kit.clock.now())
        await (error === hang ? hang() : kit.clock.sleep(5 + (n % 7)))
        if (error) throw error
      })
    const atOnce = (count, fault) => kit.run(many(count, (n) => item(n, fault)))
    const oneByOne = async (count, fault) => {
      const results = []
      for (let n = 0; n < count; n++) results.push(await kit.run(item(n, fault)))
      return results
    }
    return { ...kit, sent, atOnce, oneByOne }
  }
  const failedItems = (results) => results.flatMap((result, n) => (result ? [n] : []))

  test.each([
    ['gets a 503', status(503)],
    ['hangs', hang],
  ])('an item that always %s fails within a few attempts, and the rest succeed', async (_, fault) => {
    const { atOnce, sent, clock } = job({ concurrency: 20 })
    const failed = failedItems(await atOnce(1000, (n) => n % 40 === 7 && fault))
    expect(failed).toEqual(Array.from({ length: 25 }, (_, n) => n * 40 + 7))
    expect(Math.max(...sent.values())).toBeLessThanOrEqual(6)
    expect(clock.now()).toBeLessThan(MINUTE)
  })

  test.each([
    ['refuses', status(503)],
    ['hangs', hang],
    ['asks for a long wait', status(503, { 'retry-after': '45' })],
    ['sheds everything', status(503, { overloaded: 'true', 'retry-after': '1' })],
  ])('loses nothing while the service %s, from its first call on', async (_, fault) => {
    const outage = (_, now) => now < 9 * MINUTE && fault
    expect(failedItems(await job().oneByOne(5, outage))).toEqual([])
    expect(failedItems(await job({ concurrency: 3, attempts: 2 }).atOnce(50, outage))).toEqual([])
  })

  test('loses nothing when a few requests hang while the rest succeed', async () => {
    const { atOnce, sent } = job({ concurrency: 20 })
    expect(failedItems(await atOnce(200, (n) => n % 40 === 7 && sent.get(n) === 1 && hang))).toEqual([])
  })

  test('loses nothing to a second outage while it recovers from the first', async () => {
    const flapping = (_, now) => (now < 20_000 || (now > 25_000 && now < 90_000)) && status(503)
    expect(failedItems(await job().atOnce(500, flapping))).toEqual([])
  })

  test.each([
    [true, 10 * MINUTE],
    [{ maxMs: 30_000 }, 30_000],
  ])('with wait: %o it ends after %i ms of outage, having sent little', async (wait, maxMs) => {
    const { atOnce, sent, clock } = job({ wait, concurrency: 20 })
    const results = await atOnce(2000, () => status(503))
    expect(new Set(results.map(({ reason }) => reason))).toEqual(new Set(['breaker-open']))
    expect(clock.now()).toBeGreaterThan(maxMs)
    expect(clock.now()).toBeLessThan(maxMs + 3000)
    expect([...sent.values()].reduce((a, b) => a + b)).toBeLessThan(100 + maxMs / 900)
  })

  test('it ends though its probes meet only conflicts, which neither close the breaker nor count for it', async () => {
    const { atOnce, clock } = job({ wait: { maxMs: MINUTE }, concurrency: 5 })
    const fault = (_, now) => now < 5 * MINUTE && (now < 20_000 ? status(503) : errorWith({ code: '40001' }))
    expect(failedItems(await atOnce(20, fault))).toHaveLength(20)
    expect(clock.now()).toBeLessThan(2 * MINUTE)
  })

  test.each([
    ['a 429', 429, { 'retry-after': '3600' }],
    ['a spent quota', 200, { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '3600' }],
  ])('the wait for %s is no outage, though a failure comes at each end of it', async (_, code, headers) => {
    const clock = new VirtualClock()
    const answers = [{ status: code, headers }, { status: 502 }, { status: 502 }]
    const send = () => clock.sleep(5).then(() => new Response(null, answers.shift()))
    const fetch = createFetch({ clock, wait: true, concurrency: 2, fetch: send, random: seededRandom(1) })
    const responses = await clock.run(many(20, () => fetch('http://a.test/')))
    expect(responses.map(({ status }) => status)).toEqual(Array(20).fill(200))
    expect(clock.now()).toBeGreaterThan(60 * MINUTE)
  })

  test('a bad item that is sent alone costs no other item', async () => {
    const results = await job({ wait: { maxMs: MINUTE } }).oneByOne(5, (n) => n === 2 && status(503))
    expect(failedItems(results)).toEqual([2])
  })

  test('a later job waits afresh', async () => {
    const { oneByOne, clock } = job({ wait: { maxMs: MINUTE } })
    const outage = (_, now) => now < 3.5 * MINUTE && status(503)
    expect(failedItems(await oneByOne(1, outage))).toEqual([0])
    await clock.advance(2 * MINUTE)
    expect(failedItems(await oneByOne(1, outage))).toEqual([])
  })

  test('an item that is always throttled ends too, but a long reset is waited for', async () => {
    expect(failedItems(await job().atOnce(10, (n) => n === 3 && status(429)))).toEqual([3])
    const hourly = (_, now) => now < 60 * MINUTE + 1500 && status(429, { 'retry-after': now ? '1' : '3600' })
    expect(failedItems(await job({ concurrency: 5 }).atOnce(20, hourly))).toEqual([])
  })
})
