import { AsyncLocalStorage } from 'node:async_hooks'
import { subscribe, unsubscribe } from 'node:diagnostics_channel'
import { getEventListeners } from 'node:events'
import { afterEach, describe, expect, test, vi } from 'vitest'
import { collectUntil, errorWith, hang, refused, settled, setUp, status } from '../../../test/support/engine.ts'
import { classifyError } from '../../failures/classify-error.ts'
import { policy, RetryError, retry } from '../../index.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'

describe('results', () => {
  test('a transient failure is retried until it passes', async () => {
    const { retry, scripted, run } = setUp()
    const operation = scripted(status(503), refused(), 'ok')
    expect(await run(retry(operation))).toBe('ok')
    expect(operation.times).toHaveLength(3)
  })

  test.each([status(400), status(500), new TypeError('bug'), 'text', undefined])('%s passes through', async (error) => {
    const { retry, run } = setUp()
    const operation = vi.fn(() => {
      throw error
    })
    expect(await run(retry(operation))).toBe(error)
    expect(operation).toHaveBeenCalledOnce()
  })

  test('giving up says why, what happened and what to change', async () => {
    const { retry, scripted, run } = setUp({ name: 'orders', attempts: 3 })
    const cause = status(503)
    const error = await run(retry(scripted(refused(), cause)))
    expect(error).toBeInstanceOf(RetryError)
    expect(error).toMatchObject({ name: 'RetryError', reason: 'attempts', outcome: 'failed', attempts: 3, cause })
    expect(error.history.map((each) => each.status)).toEqual([undefined, 503, 503])
    expect(error.message).toMatch(/^orders gave up after 3 attempts.*Raise `attempts`/)
    expect(new Error().stack).toContain('policy.test')
  })

  test('its message names the code behind "fetch failed"', async () => {
    const { retry, scripted, run } = setUp()
    const { message } = await run(retry(scripted(new TypeError('fetch failed', { cause: refused() }))))
    expect(message).toMatch(/Last error: ECONNREFUSED$/)
  })

  test.each([
    [[refused()], 'not-sent'],
    [[status(503), refused()], 'failed'],
    [[errorWith({ code: 'ECONNRESET' }), status(503), refused()], 'unknown'],
    [[status(504)], 'unknown'],
  ])('the outcome is the worst over all attempts (%#)', async (steps, outcome) => {
    const { retry, scripted, run } = setUp()
    expect((await run(retry(scripted(...steps)))).outcome).toBe(outcome)
  })

  test('once never repeats, and takes no refused connection as proof', async () => {
    const { once, scripted, run } = setUp()
    expect(await run(once(scripted(refused(), 'ok')))).toMatchObject({ reason: 'unsafe', outcome: 'unknown' })
  })

  test('retryOn overrules the classifier both ways, or leaves it be', async () => {
    const verdicts = { 500: true, 503: false }
    const { retry, scripted, run } = setUp({ retryOn: (error) => verdicts[error.status] })
    const last = status(503)
    const operation = scripted(status(500), status(502), last, 'ok')
    expect(await run(retry(operation))).toBe(last)
    expect(operation.times).toHaveLength(3)
  })

  test.each(['retryOn', 'backoff'])('a bug in %s rejects the call and frees its slot', async (option) => {
    const bug = new Error('bug')
    const { retry, scripted, run, snapshot } = setUp({
      [option]: () => {
        throw bug
      },
    })
    expect(await run(retry(scripted(refused())))).toBe(bug)
    expect(snapshot().active).toBe(0)
  })

  test('the key is the same on every attempt, and differs between calls', async () => {
    const { retry, run } = setUp({ attempts: 2 })
    const keys = []
    const operation = ({ idempotencyKey }) => Promise.reject(keys.push(idempotencyKey) && refused())
    await run(retry(operation))
    await run(retry(operation))
    expect(keys).toEqual([keys[0], keys[0], keys[2], keys[2]])
    expect(keys[0]).not.toBe(keys[2])
  })
})

describe('deadlines', () => {
  test('each attempt gets a fresh signal and the time really left', async () => {
    const { retry, run, clock } = setUp({ deadlineMs: 250, attemptTimeoutMs: 100, backoff: () => 0 })
    const seen = []
    const error = await run(retry(({ signal, remainingMs }) => hang(seen.push([remainingMs, signal.aborted, signal]))))
    expect(seen.map(([ms, aborted]) => [ms, aborted])).toEqual([100, 100, 50].map((ms) => [ms, false]))
    expect(seen.map(([, , signal]) => signal.reason.name)).toEqual(Array(3).fill('TimeoutError'))
    expect([error.reason, error.outcome, clock.now()]).toEqual(['deadline', 'unknown', 250])
  })

  test('an operation that rejects after the deadline is not an unhandled rejection', async () => {
    const { retry, after, run, clock } = setUp({ deadlineMs: 100 })
    expect((await run(retry(after(500, new Error('late'))))).reason).toBe('deadline')
    expect(clock.now()).toBe(100)
    await clock.advance(1000)
  })

  test('a signal first read after the timeout is already aborted', async () => {
    const { retry, run } = setUp()
    let context
    await run(
      retry((given) => {
        context = given
        return hang()
      }),
    )
    expect(context.signal.aborted).toBe(true)
  })

  test('a success leaves the signal alone', async () => {
    const { retry, run, clock } = setUp({ deadlineMs: 100 })
    const signal = await run(retry(({ signal }) => signal))
    await clock.advance(1000)
    expect(signal.aborted).toBe(false)
  })

  test('the default deadline spares a write in flight, and one that the user set does not', async () => {
    const { once, after, run } = setUp()
    expect(await run(once(after(60_000, 'charged')))).toBe('charged')
    const strict = setUp({ deadlineMs: 10_000 })
    expect(await strict.run(strict.once(hang))).toMatchObject({ reason: 'deadline', outcome: 'unknown' })
  })

  test('a deadline beyond what a timer can hold still works', async () => {
    const { retry, run, clock } = setUp({ deadlineMs: 2 ** 32 })
    await run(retry(hang))
    expect(clock.now()).toBe(2 ** 32)
    expect(await policy({ deadlineMs: 2 ** 32 }).retry(() => new Promise((done) => setTimeout(done, 20, 1)))).toBe(1)
  })
})

describe('waits that the server asks for', () => {
  test('Retry-After is a floor, with jitter on top', async () => {
    const { retry, scripted, run } = setUp()
    const operations = Array.from({ length: 15 }, () => scripted(status(503, { 'retry-after': '2' }), 'ok'))
    await run(Promise.all(operations.map((operation) => retry(operation))))
    const waits = operations.map(({ times }) => times[1])
    expect(Math.min(...waits)).toBeGreaterThan(2000)
    expect(Math.max(...waits)).toBeLessThan(2500)
    expect(new Set(waits).size).toBe(15)
  })

  test.each([{}, { deadlineMs: Infinity }, { wait: true }])('a wait of decades is not begun (%o)', async (options) => {
    const { retry, scripted, run, clock } = setUp(options)
    const error = await run(retry(scripted(status(429, { 'retry-after': '1771404540' }))))
    expect(error).toMatchObject({ reason: 'retry-after', retryAfterMs: 1771404540_000 })
    expect(await run(retry(() => clock.now()))).toBe(0)
  })

  test('a 429 waits at least a second, and delays no other call', async () => {
    const { retry, scripted, run, clock } = setUp()
    const limited = scripted(status(429), 'ok')
    const call = retry(limited)
    await clock.advance(10)
    expect(await run(retry(() => clock.now()))).toBe(10)
    await run(call)
    expect(limited.times[1]).toBeGreaterThan(1000)
  })
})

describe('cancelling', () => {
  test.each([
    ['an attempt', hang],
    ['a backoff', refused()],
  ])('during %s rejects at once with the reason, and nothing follows', async (_, step) => {
    const { retry, scripted, clock } = setUp({ backoff: () => 100 })
    const controller = new AbortController()
    const operation = scripted(step)
    const call = settled(retry(operation, { signal: controller.signal }))
    await clock.advance(50)
    controller.abort('stop')
    expect(await call).toBe('stop')
    await clock.advance(60_000)
    expect(operation.times).toEqual([0])
  })

  test('a signal that has already aborted starts nothing', async () => {
    const operation = vi.fn()
    expect(await settled(retry(operation, { signal: AbortSignal.abort('stop') }))).toBe('stop')
    expect(operation).not.toHaveBeenCalled()
  })

  test('100,000 calls share one listener on a signal, and leave nothing behind', async () => {
    const { signal } = new AbortController()
    const subject = policy({ deadlineMs: Infinity })
    let result
    const start = async () => {
      const value = {}
      result = new WeakRef(value)
      const later = new Promise((resolve) => setImmediate(resolve, value))
      const calls = Array.from({ length: 100_000 }, () => subject.retry(() => later, { signal }))
      await undefined
      expect(getEventListeners(signal, 'abort')).toHaveLength(1)
      return Promise.all(calls).then(() => {})
    }
    await start()
    expect(getEventListeners(signal, 'abort')).toHaveLength(0)
    expect(await collectUntil(() => !result.deref())).toBe(true)
  })
})

describe('events', () => {
  test('one a call, with its attempts and waits', async () => {
    const { retry, scripted, after, run, events } = setUp({ name: 'orders', backoff: () => 100 })
    await run(retry(scripted(after(10, status(503)), after(20, 'ok'))))
    expect(events).toMatchObject([
      {
        type: 'call',
        name: 'orders',
        result: 'success',
        attempts: 2,
        waitedMs: 100,
        durationMs: 130,
        history: [
          { attempt: 1, startMs: 0, waitedMs: 0, durationMs: 10, failure: 'error', status: 503 },
          { attempt: 2, startMs: 110, waitedMs: 100, durationMs: 20, failure: undefined },
        ],
      },
    ])
  })

  test('the history stays bounded', async () => {
    const { retry, scripted, run } = setUp({ attempts: 500, budget: false, breaker: false, backoff: () => 1 })
    const { history, attempts } = await run(retry(scripted(refused())))
    expect([attempts, history.length, history.at(-1).attempt]).toEqual([500, 50, 500])
  })

  test('the diagnostics channel hears every policy', async () => {
    const listener = vi.fn()
    subscribe('stormless', listener)
    await retry(() => 1)
    unsubscribe('stormless', listener)
    expect(listener.mock.calls).toMatchObject([[{ type: 'call', result: 'success' }, 'stormless']])
  })

  test('a listener that throws or rejects breaks nothing', async () => {
    expect(await retry(() => 1, { onEvent: () => JSON.parse('') })).toBe(1)
    expect(await retry(() => 2, { onEvent: async () => JSON.parse('') })).toBe(2)
  })

  test("a timeout is reported in its own caller's async context", async () => {
    const request = new AsyncLocalStorage()
    const heard = []
    const subject = policy({ deadlineMs: 5, onEvent: () => heard.push(request.getStore()) })
    await Promise.allSettled(['a', 'b'].map((id) => request.run(id, () => subject.retry(hang))))
    expect(heard).toEqual(['a', 'b'])
  })
})

describe('options', () => {
  test.each([
    [{ retries: 3 }, /Unknown option `retries`.*attempts/],
    [{ attempts: 0 }, /`attempts` must be a whole number/],
    [{ attempts: 1.5 }, /`attempts`/],
    [{ deadlineMs: '2000' }, /`deadlineMs` must be a number above 0, not '2000'/],
    [{ deadlineMs: Number.NaN }, /`deadlineMs`/],
    [{ backoff: { base: 1 } }, /`backoff.base`/],
    [{ budget: { ratio: 10 } }, /`budget.ratio` must be a number from 0 to 1/],
    [{ breaker: true }, /`breaker`/],
    [{ layer: 'all' }, /nearest, here, every/],
    [null, /must be an object/],
  ])('%o is refused by name', (options, message) => {
    expect(() => policy(options)).toThrow(message)
  })

  test('state that one call cannot keep is refused', async () => {
    await expect(retry(() => 1, { breaker: {} })).rejects.toThrow(/`breaker` must be given to policy/)
    await expect(policy().retry(() => 1, { attempts: 2 })).rejects.toThrow(/Unknown option `attempts`/)
    await expect(retry(Promise.resolve())).rejects.toThrow(/function/)
  })
})

describe('retry() without a policy', () => {
  afterEach(() => vi.useRealTimers())

  test('shares one budget and has no breaker, and a name gives it its own', async () => {
    const clock = new VirtualClock()
    const fail = (options) => settled(retry(() => Promise.reject(refused()), { clock, ...options }))
    const errors = await clock.run(Promise.all(Array.from({ length: 100 }, fail)))
    expect(errors.every((error) => error.attempts >= 1)).toBe(true)
    expect(await clock.run(fail())).toMatchObject({ reason: 'budget', attempts: 1 })
    expect(await clock.run(fail({ name: 'own' }))).toMatchObject({ reason: 'attempts', attempts: 5 })
  })

  test.each([undefined, ['setTimeout', 'clearTimeout']])('follows fake timers installed later (%s)', async (toFake) => {
    await retry(() => 1)
    vi.useFakeTimers(toFake && { toFake })
    const call = settled(retry(hang))
    await vi.advanceTimersByTimeAsync(10_001)
    expect((await call).reason).toBe('deadline')
    retry(hang)
    vi.useRealTimers()
    expect((await settled(retry(hang, { deadlineMs: 5 }))).reason).toBe('deadline')
  })

  test('follows a fake `performance` alone', async () => {
    await retry(() => 1)
    vi.useFakeTimers({ toFake: ['performance'] })
    const remainingMs = await retry((context) => {
      vi.advanceTimersByTime(4000)
      return context.remainingMs
    })
    expect(remainingMs).toBe(6000)
  })

  test('keeps to its deadline when only the timers are fake, however late the work reads its signal', async () => {
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
    const gaveUp = vi.fn()
    const operation = vi.fn(hang)
    retry(operation, { deadlineMs: 600_000 }).catch(gaveUp)
    await vi.advanceTimersByTimeAsync(500_000)
    expect(operation.mock.calls[0][0].signal.aborted).toBe(false)
    await vi.advanceTimersByTimeAsync(100_001)
    expect(gaveUp).toHaveBeenCalled()
  })
})

test.each([
  [false, 1],
  [true, 5],
])('an async retryOn that answers %s is awaited', async (ruling, sent) => {
  const { retry, scripted, run } = setUp({ retryOn: async () => ruling })
  const operation = scripted(...Array(5).fill(status(400)))
  await run(retry(operation))
  expect(operation.times).toHaveLength(sent)
})

test('an async retryOn that hangs is held to the deadline', async () => {
  const { retry, scripted, run, clock } = setUp({ retryOn: () => new Promise(() => {}), deadlineMs: 100 })
  expect([(await run(retry(scripted(status(400))))).reason, clock.now()]).toEqual(['deadline', 100])
})

test("work that runs once goes again if retryOn calls its failure 'refused'", async () => {
  const { once, scripted, run } = setUp({ retryOn: () => 'refused' })
  const operation = scripted(status(401), 'ok')
  await run(once(operation))
  expect(operation.times).toHaveLength(2)
})

test('an error that cannot be read still settles the call', async () => {
  const { retry, run, clock } = setUp()
  await run(retry(() => Promise.reject({ message: Object.create(null) })))
  expect(clock.now()).toBe(0)
})

test('error handlers may set the name and statusCode of a RetryError', async () => {
  const { once, scripted, run } = setUp()
  const fields = { name: 'Unavailable', statusCode: 500 }
  expect(Object.assign(await run(once(scripted(status(503)))), fields)).toMatchObject(fields)
})

test.each([
  [503, status(503, { 'retry-after': '1' })],
  [502, errorWith({ code: 'ECONNRESET' })],
  [504, hang],
])('a service that answers with statusCode %i passes the outcome on', async (statusCode, step) => {
  const { once, scripted, run } = setUp({ deadlineMs: 100 })
  const error = await run(once(scripted(step)))
  expect([error.statusCode, classifyError(status(error.statusCode)).outcome]).toEqual([statusCode, error.outcome])
})

test('a subscriber that comes during a call hears of its end', async () => {
  const { retry, after, run } = setUp({ onEvent: undefined })
  const call = retry(after(30, 'ok'))
  const heard = []
  const listen = (event) => heard.push(event)
  subscribe('stormless', listen)
  await run(call)
  unsubscribe('stormless', listen)
  expect(heard).toMatchObject([{ type: 'call', result: 'success', attempts: 1, durationMs: 30 }])
})

test('a budget that throws costs no slot', async () => {
  const deposit = () => {
    throw new Error('broken')
  }
  const { retry, run, snapshot } = setUp({ onEvent: undefined, budget: { deposit, withdraw: () => true } })
  expect([(await run(retry(hang))).message, snapshot().active]).toEqual(['broken', 0])
})
