import { describe, expect, test } from 'vitest'
import { collectUntil, hang, refused, settled, setUp, status } from '../../test/support/engine.ts'
import { MAX_TIMER_MS } from '../base/clock.ts'
import { detached, retry, timeLeft, withDeadline, withoutRetries } from '../index.ts'
import { currentScope } from './context.ts'

function nested(outerOptions = {}, innerOptions = {}) {
  const outer = setUp({ attempts: 3, ...outerOptions })
  return { ...outer, inner: setUp({ attempts: 3, clock: outer.clock, ...innerOptions }) }
}

test.each([detached, withoutRetries, (work) => withDeadline(1, work)])('a promise in place of work is named', (run) => {
  expect(() => run(Promise.resolve())).toThrow('Pass a function')
})

describe('one layer retries', () => {
  test.each([
    ['nearest', 'nearest', 3, 1],
    ['here', 'nearest', 3, 3],
    ['here', 'here', 3, 3],
    ['every', 'every', 9, 3],
  ])('%s around %s sends %i, in %i outer attempts', async (outerLayer, innerLayer, sent, attempts) => {
    const { retry, inner, scripted, run } = nested({ layer: outerLayer }, { layer: innerLayer })
    const leaf = scripted(refused())
    expect(await run(retry(() => inner.retry(leaf)))).toMatchObject({ attempts, outcome: 'not-sent' })
    expect(leaf.times).toHaveLength(sent)
  })

  test('even when the code between throws a new error', async () => {
    const { retry, inner, scripted, run } = nested()
    const leaf = scripted(refused())
    const error = await run(retry(() => inner.retry(leaf).catch(() => Promise.reject(status(503)))))
    expect([error.reason, leaf.times.length]).toEqual(['retried-below', 3])
  })

  test("under 'here', a new error is retried in place of the one that it hides, and is not wrapped", async () => {
    const { retry, inner, scripted, run } = nested({ layer: 'here' })
    const leaf = scripted(refused())
    const own = new Error('could not load')
    expect(await run(retry(() => inner.retry(leaf).catch(() => Promise.reject(own))))).toBe(own)
    expect(leaf.times).toHaveLength(3)
  })

  test('a layer with one attempt leaves retrying to the next', async () => {
    const { retry, inner, scripted, run } = nested({}, { attempts: 1 })
    const leaf = scripted(refused(), 'ok')
    expect(await run(retry(() => inner.retry(leaf)))).toBe('ok')
  })

  test.each(['x-should-retry', 'stripe-should-retry'])('%s: false is obeyed', async (header) => {
    const { retry, scripted, run } = setUp({ layer: 'here' })
    expect((await run(retry(scripted(status(503, { [header]: 'false' }), 'ok')))).reason).toBe('retried-below')
  })

  test('withoutRetries fails fast, and a retry around it still works', async () => {
    const { retry, inner, scripted, run } = nested({}, { layer: 'every' })
    const leaf = scripted(refused(), refused(), 'ok')
    const transaction = scripted(() => withoutRetries(() => inner.retry(leaf)))
    expect(await run(retry(transaction))).toBe('ok')
    expect(transaction.times).toEqual(leaf.times)
  })
})

describe('writes', () => {
  test.each(['nearest', 'here', 'every'])('no enclosing retry runs again after once has left (%s)', async (layer) => {
    const { retry, inner, scripted, run } = nested({ layer })
    const charge = scripted('charged')
    const error = await run(retry(() => inner.once(charge).then(() => Promise.reject(refused()))))
    expect(error).toMatchObject({ reason: 'unsafe', outcome: 'unknown' })
    expect(charge.times).toHaveLength(1)
  })

  test('a write left running by a failed attempt does not double the next one', async () => {
    const { retry, inner, scripted, run, clock } = nested({ backoff: () => 10 })
    const charge = scripted('charged')
    const read = scripted(refused(), 'ok')
    const result = await run(retry(() => Promise.all([read(), clock.sleep(100).then(() => inner.once(charge))])))
    expect(result).toEqual(['ok', 'charged'])
    expect(charge.times).toEqual([110])
  })

  test('nor does one that was queued for the slot which the failed attempt gives up', async () => {
    const { retry, once, scripted, after, run } = setUp({ concurrency: 1 })
    const write = scripted('charged')
    const error = await run(retry(() => Promise.all([once(write), after(10, refused())()])))
    expect([error.reason, error.outcome, write.times]).toEqual(['unsafe', 'unknown', [10]])
  })

  test("after a write, the layer below retries for itself, since 'here' no longer can", async () => {
    const { retry, inner, scripted, run } = nested({ layer: 'here' })
    const read = scripted(refused(), 'ok')
    expect(await run(retry(() => inner.once(() => {}).then(() => inner.retry(read))))).toBe('ok')
  })

  test('an enclosing default deadline does not cut a write in flight', async () => {
    const { retry, inner, after, run } = nested()
    expect(await run(retry(() => inner.once(after(60_000, 'charged'))))).toBe('charged')
  })

  test.each([5, 60_000])('and runs on once a write of %i ms has ended', async (ms) => {
    const { retry, inner, after, run, clock } = nested()
    const error = await run(retry(() => inner.retry(() => inner.once(after(ms, 'charged'))).then(hang)))
    expect([error.reason, error.outcome, clock.now()]).toEqual(['deadline', 'unknown', ms + 10_000])
  })

  test.each(['nearest', 'here'])("work that took its call's key is not run again under another (%s)", async (layer) => {
    const { retry, inner, scripted, run } = nested({ layer })
    const keys = new Set()
    const answer = scripted(status(504), 'charged')
    const charge = ({ idempotencyKey }) => keys.add(idempotencyKey) && answer()
    const error = await run(retry(() => inner.retry(charge).then(() => Promise.reject(refused()))))
    expect([error.reason, error.outcome, keys.size, answer.times.length]).toEqual(['unsafe', 'unknown', 1, 2])
  })
})

describe('deadlines', () => {
  test('an inherited one can only shorten', async () => {
    const { retry, inner, run } = nested({ deadlineMs: 500 }, { deadlineMs: 2000 })
    expect(await run(retry(() => inner.retry(({ remainingMs }) => remainingMs)))).toBe(500)
    expect(await run(retry(() => withDeadline(9000, timeLeft)))).toBe(500)
    expect(await run(retry(() => withDeadline(100, timeLeft)))).toBe(100)
    expect(await run(retry(() => detached(timeLeft)))).toBe(MAX_TIMER_MS)
  })

  test('the time left is a number that any timer accepts', async () => {
    const { retry, once, run } = setUp()
    const times = [timeLeft(), withDeadline(1e12, timeLeft), await run(once(({ remainingMs }) => remainingMs))]
    expect(times).toEqual(Array(3).fill(2 ** 31 - 1))
    expect(await run(retry(() => [withDeadline(99.7, timeLeft), withDeadline(-5, timeLeft)]))).toEqual([100, 0])
    expect(AbortSignal.timeout(timeLeft()).aborted).toBe(false)
  })

  test('one that has passed starts nothing', async () => {
    const error = await settled(withDeadline(0, () => retry(hang)))
    expect(error).toMatchObject({ reason: 'deadline', outcome: 'not-sent', attempts: 0 })
    expect(() => withDeadline('5', timeLeft)).toThrow(/milliseconds/)
  })

  test('a cancelled call stops the retries inside it', async () => {
    const { retry, inner, scripted, clock } = nested({}, { backoff: () => 100 })
    const controller = new AbortController()
    const leaf = scripted(refused())
    settled(retry(() => inner.retry(leaf), { signal: controller.signal }))
    await clock.advance(50)
    controller.abort()
    await clock.advance(5000)
    expect(leaf.times).toEqual([0])
  })

  test('work that a finished call left running is free of its deadline', async () => {
    const { retry, run, clock } = setUp({ deadlineMs: 100 })
    const { later } = await run(retry(() => ({ later: clock.sleep(500).then(timeLeft) })))
    expect(await run(later)).toBe(MAX_TIMER_MS)
  })

  test('a job that starts its next run from inside the last builds no chain', async () => {
    const parent = await new Promise((resolve) => {
      const job = (runs) => retry(() => void (runs ? setImmediate(job, runs - 1) : resolve(currentScope().parent)))
      job(100)
    })
    expect(parent).toBeUndefined()
  })

  test.each([undefined, () => {}])('nor does it keep its earlier runs in memory (listener: %s)', async (onEvent) => {
    let first
    const last = await new Promise((resolve) => {
      const run = (runs) => () => {
        first ??= new WeakRef(currentScope())
        if (runs) setImmediate(job, runs - 1)
        else resolve(currentScope())
      }
      const job = (runs) => retry(run(runs), { onEvent })
      job(10)
    })
    expect([await collectUntil(() => !first.deref()), last.closed]).toEqual([true, true])
  })
})
