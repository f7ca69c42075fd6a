import { AsyncLocalStorage } from 'node:async_hooks'
import { describe, expect, test } from 'vitest'
import { hang, many, refused, settled, setUp, status } from '../../test/support/engine.ts'
import { policy, timeLeft, withDeadline } from '../index.ts'
import { VirtualClock } from '../lab/virtual-clock.ts'
import { MAX_WAITING, Queue } from './queue.ts'

describe('concurrency', () => {
  test('a burst that fits its deadline is served whole, within the limit', async () => {
    const { retry, run, clock } = setUp({ concurrency: 10, deadlineMs: 3000 })
    let active = 0
    let peak = 0
    const work = async () => {
      peak = Math.max(peak, ++active)
      await clock.sleep(40)
      active--
    }
    expect(await run(many(500, () => retry(work)))).toEqual(Array(500).fill(undefined))
    expect(peak).toBe(10)
  })

  test('under overload it turns to the newest, and sheds the rest before their deadline', async () => {
    const { retry, after, run, clock, events } = setUp({ concurrency: 10, deadlineMs: 3000 })
    const results = await run(many(5000, (n) => clock.sleep(n * 2).then(() => retry(after(40, 'ok')))))
    expect(results.filter((result) => result === 'ok').length).toBeGreaterThanOrEqual(2500)
    const shed = results.filter((result) => result !== 'ok')
    expect(new Set(shed.map(({ reason, outcome }) => `${reason} ${outcome}`))).toEqual(new Set(['overloaded not-sent']))
    expect(Math.max(...events.map(({ durationMs }) => durationMs))).toBeLessThan(2700)
    const served = events.filter(({ result }) => result === 'success').slice(1000, 2000)
    expect(served.filter(({ durationMs }) => durationMs < 100).length).toBeGreaterThan(900)
  })

  test('past its bound the queue refuses at once', async () => {
    const { retry, snapshot } = setUp({ concurrency: 1 })
    for (let n = 0; n <= MAX_WAITING; n++) retry(hang)
    expect((await settled(retry(hang))).reason).toBe('overloaded')
    expect(snapshot().waiting).toBe(MAX_WAITING)
  })

  test('an operation that never ends gives its slot back at the deadline', async () => {
    const { retry, run } = setUp({ concurrency: 1 })
    await run(retry(hang))
    expect(await run(retry(() => 'ok'))).toBe('ok')
  })

  test('a queued call resumes in its own async context, with its own deadline', async () => {
    const subject = policy({ concurrency: 1, deadlineMs: Infinity })
    const request = new AsyncLocalStorage()
    const look = async () => [request.getStore(), Math.ceil(timeLeft() / 1e6)]
    const seen = await many(3, (n) => request.run(n, () => withDeadline((n + 1) * 1e6, () => subject.retry(look))))
    expect(seen).toEqual([0, 1, 2].map((n) => [n, n + 1]))
  })

  test('work that ends at once does not deepen the stack', () => {
    const queue = new Queue(new VirtualClock(), 1, undefined, true)
    let served = 0
    let first
    queue.enter({ admit: (permit) => (first = permit) }, Infinity, 0)
    for (let n = 0; n < 50_000; n++) queue.enter({ admit: (permit) => permit.release(0, served++) }, Infinity, 0)
    first.release(0)
    expect([served, queue.active]).toEqual([50_000, 0])
  })
})

describe('wait', () => {
  test.each([
    { concurrency: 50, outageAt: 20_000 },
    { concurrency: undefined, outageAt: 20_000 },
    { concurrency: undefined, outageAt: 0 },
  ])('50,000 calls pass through 429s and a 30 s outage, none lost (%o)', async ({ concurrency, outageAt }) => {
    const { retry, run, clock } = setUp({ wait: true, concurrency, onEvent: undefined })
    const seen = { ok: 0, 429: 0, 503: 0 }
    const accepted = []
    const service = async () => {
      const second = Math.floor(clock.now() / 1000)
      const down = clock.now() >= outageAt && clock.now() < outageAt + 30_000
      accepted[second] = (accepted[second] ?? 0) + 1
      const answer = down ? 503 : accepted[second] > 1000 ? 429 : 'ok'
      await clock.sleep(5 + (seen[answer]++ % 11))
      if (answer !== 'ok') throw { status: answer, headers: answer === 429 ? { 'retry-after': '1' } : {} }
    }
    const results = await run(many(50_000, () => retry(service)))
    expect(results.filter(Boolean)).toEqual([])
    expect(seen.ok).toBe(50_000)
    expect(Math.min(seen[429], seen[503])).toBeGreaterThan(0)
    // Without `concurrency` the first sending of the whole batch is refused too.
    expect(seen[429] + seen[503]).toBeLessThan(concurrency ? 5000 : 65_000)
  })

  test('one 429 pauses every call, and they resume spread out, at no cost', async () => {
    const { retry, scripted, run, clock, snapshot } = setUp({ wait: true, deadlineMs: 100, attempts: 2 })
    const limit = status(429, { 'retry-after': '5' })
    const first = retry(scripted(limit, limit, limit, 'ok'))
    await clock.advance(1)
    const times = await run(many(20, () => retry(() => clock.now())))
    expect(Math.min(...times)).toBeGreaterThanOrEqual(5000)
    expect(new Set(times).size).toBe(20)
    expect([await run(first), snapshot().budget]).toEqual(['ok', 30])
  })

  test.each(['a server', 'an inner policy'])('an outage loses no call when %s has given up first', async (below) => {
    const { retry, run, clock } = setUp({ wait: true, concurrency: 20 })
    const inner = below === 'a server' ? (operation) => operation() : setUp({ clock }).retry
    const advice = below === 'a server' ? { 'x-should-retry': 'false', 'retry-later': 'true' } : {}
    let refusals = 0
    const service = async () => {
      await clock.sleep(10)
      if (clock.now() > 100 && clock.now() < 30_000 && ++refusals) throw status(503, advice)
    }
    expect((await run(many(1000, () => retry(() => inner(service))))).filter(Boolean)).toEqual([])
    expect(refusals).toBeGreaterThan(20)
    expect(refusals).toBeLessThan(150)
  })

  test('a server that forbids a retry and invites no later one is obeyed, through an inner policy too', async () => {
    const { retry, scripted, run, clock } = setUp({ wait: true })
    const service = scripted(status(503, { 'x-should-retry': 'false', 'retry-after': '1' }))
    const inner = setUp({ clock })
    const errors = await run(many(2, (n) => retry(n ? () => inner.retry(service) : service)))
    expect([errors.map(({ reason }) => reason), service.times.length]).toEqual([['retried-below', 'retried-below'], 2])
  })

  test('an inherited deadline still ends the wait', async () => {
    const { retry, scripted, run, clock } = setUp({ wait: true })
    const outer = setUp({ clock, deadlineMs: 60_000 })
    await run(many(25, () => outer.retry(() => retry(scripted(refused())))))
    expect(clock.now()).toBe(60_000)
  })
})
