import { describe, expect, test } from 'vitest'
import { hang, many, refused, settled, setUp, status } from '../../test/support/engine.ts'
import { withDeadline } from '../index.ts'

const TEXTBOOK = { failures: 5, cooldownMs: 10_000, holdMs: 0 }

async function opened(options) {
  const kit = setUp(options)
  await kit.run(many(options?.breaker?.failures ?? 20, () => kit.once(kit.scripted(refused()))))
  expect(kit.snapshot().breaker).toBe('open')
  return kit
}

describe('opening', () => {
  test('takes 20 failures in a row', async () => {
    const { once, scripted, run, snapshot } = setUp()
    await run(many(39, (n) => once(scripted(n === 19 ? 'ok' : refused()))))
    expect(snapshot().breaker).toBe('closed')
    await run(once(scripted(refused())))
    expect(snapshot().breaker).toBe('open')
  })

  test('counts in the order sent, so fast failures among slow successes leave it closed', async () => {
    const { once, after, run, events } = setUp()
    await run(many(1000, (n) => once(n % 10 === 9 ? after(100, 'ok') : after(1, status(503)))))
    expect(events.filter(({ type }) => type === 'breaker')).toEqual([])
  })

  test('failures count for nothing once a later attempt has succeeded', async () => {
    const { once, after, run, snapshot } = setUp()
    await run(many(31, (n) => once(n === 30 ? after(1, 'ok') : after(100, refused()))))
    expect(snapshot().breaker).toBe('closed')
  })

  test('a route that always fails leaves the other half of the traffic unharmed', async () => {
    const { retry, after, run, clock } = setUp()
    const results = await run(
      many(4000, (n) => clock.sleep(n * 5).then(() => retry(n % 2 ? after(20, 'ok') : after(1, status(503))))),
    )
    expect(results.filter((result) => result === 'ok')).toHaveLength(2000)
  })

  test('a success counts even if a call inside it gave up', async () => {
    const { retry, scripted, run, clock, snapshot } = await opened()
    const cache = setUp({ clock, deadlineMs: 50 })
    await run(retry(() => cache.retry(scripted(refused())).catch(() => 'fallback')))
    expect(snapshot().breaker).toBe('closed')
  })

  test.each([
    ['429', status(429)],
    ['an Overloaded answer', status(503, { overloaded: 'true' })],
    ['a serialization failure', Object.assign(new Error(), { code: '40001' })],
    ['500', status(500)],
  ])('%s does not open it', async (_, error) => {
    const { once, scripted, run, snapshot } = setUp()
    await run(many(100, () => once(scripted(error))))
    expect(snapshot().breaker).toBe('closed')
  })

  test('callers that cancel, or allow almost no time, do not open it for the others', async () => {
    const { retry, run, snapshot, scripted, clock } = setUp()
    const controller = new AbortController()
    const cancelled = many(100, () => retry(hang, { signal: controller.signal }))
    controller.abort()
    await cancelled
    const outer = setUp({ clock, deadlineMs: 20, breaker: false })
    await run(many(100, () => outer.retry(() => retry(hang))))
    await run(many(100, () => outer.retry(() => retry(scripted(status(504))))))
    await many(100, () => withDeadline(0, () => retry(hang)))
    expect(snapshot().breaker).toBe('closed')
  })

  test("timeouts with the policy's own limit do open it, however short that is", async () => {
    const { retry, run, snapshot } = setUp({ deadlineMs: 20 })
    await run(many(20, () => retry(hang)))
    expect(snapshot().breaker).toBe('open')
  })
})

describe('while open', () => {
  test('100 calls at the end of the cooldown send one probe', async () => {
    const { retry, scripted, after, run, clock, snapshot } = await opened({ breaker: TEXTBOOK })
    expect(await run(retry(() => 'ok'))).toMatchObject({
      reason: 'breaker-open',
      outcome: 'not-sent',
      retryAfterMs: 10_000,
    })
    await clock.advance(10_000)
    const operation = scripted(after(50, 'ok'))
    await run(many(100, () => retry(operation)))
    expect([operation.times.length, snapshot().breaker]).toEqual([1, 'closed'])
  })

  test('results from before it opened are ignored', async () => {
    const { once, after, scripted, run, clock, snapshot } = setUp({ breaker: { ...TEXTBOOK, cooldownMs: 100 } })
    const early = many(11, (n) => once(n === 0 ? after(50, 'ok') : after(500, refused())))
    await run(many(5, () => once(scripted(refused()))))
    await clock.advance(100)
    expect(snapshot().breaker).toBe('open')
    await run(once(() => 'ok'))
    await run(early)
    expect(snapshot().breaker).toBe('closed')
  })

  test('a probe that hangs or is cancelled is followed by another', async () => {
    const { retry, run, clock } = await opened({ deadlineMs: Infinity })
    await clock.advance(2000)
    retry(hang)
    await clock.advance(2000)
    const controller = new AbortController()
    settled(retry(hang, { signal: controller.signal }))
    controller.abort()
    await clock.advance(2000)
    expect(await run(retry(() => 'ok'))).toBe('ok')
  })

  test('a probe that was aborted by a signal of its own does not close it', async () => {
    const { retry, run, clock, snapshot } = await opened()
    await clock.advance(2000)
    expect((await run(retry(() => AbortSignal.abort().throwIfAborted()))).name).toBe('AbortError')
    expect(snapshot().breaker).toBe('open')
  })

  test('held calls outlast a blip at no cost, and leave spread out', async () => {
    const { retry, run, clock, snapshot, events } = await opened()
    const sentAt = []
    const operation = () => (clock.now() < 400 ? Promise.reject(refused()) : sentAt.push(clock.now()) && 'ok')
    expect(await run(many(100, () => retry(operation)))).toEqual(Array(100).fill('ok'))
    expect(snapshot().budget).toBe(30)
    expect(sentAt.at(-1) - sentAt[0]).toBeGreaterThan(350)
    expect(sentAt.at(-1) - sentAt[0]).toBeLessThan(500)
    expect(events.filter(({ type }) => type === 'breaker').map(({ state }) => state)).toEqual(['open', 'closed'])
  })

  test.each([
    [10_000, 1000],
    [400, 200],
  ])('with a %i ms deadline a call is held for %i ms', async (deadlineMs, heldMs) => {
    const { retry, run, clock } = await opened({ deadlineMs, breaker: { cooldownMs: 5000 } })
    expect((await run(retry(() => 'ok'))).reason).toBe('breaker-open')
    expect(clock.now()).toBe(heldMs)
  })

  test('cancelling a held call rejects it at once and frees its place', async () => {
    const { retry, scripted, clock, snapshot } = await opened()
    const controller = new AbortController()
    const operation = scripted('ok')
    const call = settled(retry(operation, { signal: controller.signal }))
    expect(snapshot().waiting).toBe(1)
    controller.abort('stop')
    expect([await call, snapshot().waiting]).toEqual(['stop', 0])
    await clock.advance(5000)
    expect(operation.times).toEqual([])
  })

  test('probes slow down to about one a second', async () => {
    const { retry, scripted, run, clock } = await opened()
    const operation = scripted(refused())
    await run(many(6000, (n) => clock.sleep(n * 10).then(() => retry(operation))))
    const late = operation.times.filter((at) => at >= 20_000)
    expect(late.length).toBeGreaterThan(35)
    expect(late.length).toBeLessThan(45)
  })
})
