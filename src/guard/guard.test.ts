import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { MAX_TIMER_MS } from '../base/clock.ts'
import { policy, timeLeft, withDeadline } from '../index.ts'
import { VirtualClock } from '../lab/virtual-clock.ts'
import { scopes } from '../scope/context.ts'
import { liftDeadline, requestSignal } from './current.ts'
import { Guard } from './guard.ts'
import { RequestScope } from './request-scope.ts'

function setUp(options = {}) {
  const clock = new VirtualClock()
  const guard = new Guard({ clock, ...options })
  function arrive(headers = {}, work = (_visit: RequestScope) => {}) {
    const scope = new RequestScope(clock, 'GET', (name) => headers[name])
    const fates: (string | number)[] = []
    guard.enter(scope, {
      admit() {
        fates.push('admitted')
        work(scope)
      },
      refuse: ({ status }) => fates.push(status),
      drop: () => fates.push('dropped'),
    })
    return { scope, fates }
  }
  return { clock, guard, arrive }
}

const within = (ms: number) => ({ 'request-timeout-ms': `${ms}` })
const invitesRetry = (scope: RequestScope, status = 503) => !scope.respond(status).headers['x-should-retry']

test.each([
  [{ timeout: 5 }, /Unknown option `timeout`/],
  [{ concurrency: 0 }, /`concurrency` must be a whole number/],
  [{ deadlineMs: '2s' }, /`deadlineMs` must be a number/],
  [{ budget: { ratio: 2 } }, /`budget.ratio`/],
  [{ minMs: 500, deadlineMs: 100 }, /`minMs` \(500\) must be below `deadlineMs`/],
])('rejects %j', (options, message) => {
  expect(() => new Guard(options as never)).toThrow(message)
})

describe('the budget', () => {
  test('is fed by first attempts only', () => {
    const { arrive } = setUp()
    let received = 0
    for (let client = 0; client < 1000; client++) {
      let attempt = 1
      do received++
      while (invitesRetry(arrive({ 'request-attempt': `${attempt}` }).scope) && ++attempt <= 5)
    }
    expect(received).toBeGreaterThan(1100)
    expect(received).toBeLessThanOrEqual(1120)
  })

  test('is not spent by bugs, or by callers who gave it no time', async () => {
    const { clock, guard, arrive } = setUp()
    const impatient = Array.from({ length: 100 }, () => arrive(within(2)).scope)
    await clock.advance(2)
    for (const scope of impatient) scope.respond(504)
    for (let n = 0; n < 100; n++) arrive().scope.respond(500)
    expect(guard.snapshot().budget).toBe(30)
  })

  test("can be turned off, or replaced by a route's own", () => {
    const { clock, arrive } = setUp({ budget: false })
    for (let n = 0; n < 100; n++) expect(invitesRetry(arrive().scope)).toBe(true)
    const { scope } = arrive()
    new Guard({ clock, budget: { ratio: 0, reserve: 0 } }).enter(scope, { admit() {}, refuse() {} })
    expect(invitesRetry(scope)).toBe(false)
  })
})

describe('the queue', () => {
  test('sheds none of a burst that fits its deadline', async () => {
    const { clock, arrive } = setUp({ concurrency: 10 })
    const burst = Array.from({ length: 500 }, () =>
      arrive(within(3000), (scope) => clock.setTimer(() => scope.finish(), 40)),
    )
    await clock.advance(3000)
    expect(burst.filter(({ fates }) => fates[0] === 'admitted')).toHaveLength(500)
  })

  test('sheds a request that has less than `minMs` left by its turn, and reports each refusal', async () => {
    const events = []
    const { clock, guard, arrive } = setUp({ concurrency: 1, minMs: 80, onEvent: (event) => events.push(event) })
    const [first, second, third] = [arrive(), arrive(within(100)), arrive(within(1000)), arrive(within(79))]
    await clock.advance(30)
    first.scope.finish()
    expect([second.fates, third.fates, guard.snapshot().active]).toEqual([[503], ['admitted'], 1])
    expect(events).toMatchObject([
      { name: 'guard', result: 'gave-up', reason: 'deadline', outcome: 'not-sent' },
      { reason: 'overloaded', waitedMs: 30 },
    ])
  })

  test('a request that meets the same guard twice takes one slot', () => {
    const { guard, arrive } = setUp({ concurrency: 1 })
    let admitted = false
    guard.enter(arrive().scope, { admit: () => (admitted = true), refuse() {} })
    expect([admitted, guard.snapshot().active]).toEqual([true, 1])
  })

  test('a handler whose signal aborted has a second to wind down', async () => {
    const { clock, guard, arrive } = setUp({ concurrency: 1 })
    const { signal } = arrive(within(100)).scope
    await clock.advance(1099)
    expect([signal.aborted, guard.snapshot().active]).toEqual([true, 1])
    await clock.advance(1)
    expect(guard.snapshot().active).toBe(0)
  })

  test('whatever happens, each request meets one fate and every slot comes back', () => {
    const step = fc.tuple(fc.constantFrom('arrive', 'arrive', 'finish', 'disconnect', 'signal', 'tick'), fc.nat(200))
    const property = fc.property(fc.array(step, { maxLength: 100, size: 'max' }), (steps) => {
      const { clock, guard, arrive } = setUp({ concurrency: 2, minMs: 20 })
      const requests = [arrive()]
      for (const [action, n] of steps) {
        const { scope } = requests[n % requests.length]
        if (action === 'arrive') requests.push(arrive(within(n), (own) => n % 5 === 0 && own.finish()))
        else if (action === 'tick') clock.step()
        else if (action === 'signal') void scope.signal
        else scope[action]()
        expect([0, 1, 2]).toContain(guard.snapshot().active)
      }
      while (clock.step());
      expect(guard.snapshot()).toMatchObject({ active: 0, waiting: 0 })
      for (const { fates } of requests) expect(fates).toHaveLength(1)
    })
    fc.assert(property, { seed: 1, numRuns: 200 })
  })
})

describe('inside a request', () => {
  test('the deadline and the signal come back when a write turns out not to have left', async () => {
    const { clock, arrive } = setUp()
    const { scope } = arrive(within(100))
    const { signal } = scope
    scope.countWrite({ safety: 'unsafe' })
    await clock.advance(200)
    expect([scopes.run(scope, timeLeft), signal.aborted]).toEqual([MAX_TIMER_MS, false])
    scope.countWrite({ safety: 'unsafe' }, -1)
    expect([scopes.run(scope, timeLeft), signal.reason.name]).toEqual([0, 'TimeoutError'])
  })

  test('liftDeadline reaches the request through other scopes, and brings its retries back', async () => {
    const { clock, arrive } = setUp()
    const { scope } = arrive({ ...within(100), 'request-retry': 'none' })
    const { retry } = policy({ clock, attempts: 3 })
    const fail = () => Promise.reject(Object.assign(new Error('reset'), { code: 'ECONNRESET' }))
    const attempts = () => clock.run(scopes.run(scope, () => retry(fail).catch((error) => error.attempts)))
    expect(await attempts()).toBe(1)
    scopes.run(scope, () => withDeadline(50, liftDeadline))
    expect([scopes.run(scope, timeLeft), await attempts()]).toEqual([MAX_TIMER_MS, 3])
  })

  test('outside one, the helpers do no harm', () => {
    liftDeadline()
    expect(requestSignal().aborted).toBe(false)
  })
})

test('a 429 is final only if a call below gave up, and then hands its Retry-After up', () => {
  const clock = new VirtualClock()
  const guard = new Guard({ clock, budget: { ratio: 0, reserve: 0 } })
  const [own, relayed] = [0, 1].map(() => new RequestScope(clock, 'GET', () => undefined))
  for (const scope of [own, relayed]) guard.enter(scope, { admit() {}, refuse() {} })
  relayed.reportGiveUp({ kind: 'throttled', outcome: 'failed', retryAfterMs: 3000, verdict: 'later' })
  expect(own.respond(429).headers).toEqual({})
  expect(relayed.respond(429).headers).toEqual({ 'retry-after': '3', 'retry-later': 'true', 'x-should-retry': 'false' })
})
