import { expect, test } from 'vitest'
import { hang, refused, settled, setUp } from '../../test/support/engine.ts'
import { TokenBucket } from './budget.ts'

test('holds when 1,000 calls fail in one tick, and again after an idle day', async () => {
  const { retry, scripted, run, clock } = setUp({ breaker: false })
  for (let day = 0; day < 2; day++) {
    const operation = scripted(refused())
    await run(Promise.allSettled(Array.from({ length: 1000 }, () => retry(operation))))
    expect(operation.times.length - 1000).toBeGreaterThanOrEqual(89)
    expect(operation.times.length - 1000).toBeLessThanOrEqual(100 + 30)
    await clock.advance(86_400_000)
  }
})

test('a long healthy run saves up no more than a second of deposits', () => {
  const bucket = new TokenBucket()
  for (let ms = 0; ms < 60_000; ms++) bucket.deposit(ms)
  expect(bucket.tokens(60_000)).toBeCloseTo(90)
})

test('idle time refills one retry in ten seconds, up to the reserve', () => {
  const bucket = new TokenBucket({ reserve: 3 })
  expect([0, 0, 0, 0, 9000, 10_001].map((now) => bucket.withdraw(now))).toEqual([true, true, true, false, false, true])
  expect(bucket.tokens(1e9)).toBe(3)
})

test('reports once that it is empty, and once that it has recovered', async () => {
  const { retry, scripted, run, clock, events } = setUp({ breaker: false, budget: { reserve: 1 } })
  await run(Promise.allSettled(Array.from({ length: 50 }, () => retry(scripted(refused())))))
  await clock.advance(10_000)
  await run(retry(() => 'ok'))
  expect(events.filter(({ type }) => type === 'budget').map(({ state }) => state)).toEqual(['empty', 'available'])
})

test.each([
  ['grants', async () => true, 'ok'],
  ['refuses', async () => false, { reason: 'budget' }],
  ['rejects', () => Promise.reject(new Error('down')), { reason: 'budget' }],
  ['never answers', hang, { reason: 'deadline' }],
])('a shared budget that %s later', async (_, withdraw, expected) => {
  const { retry, scripted, clock } = setUp({ budget: { deposit() {}, withdraw } })
  expect({ got: await clock.run(settled(retry(scripted(refused(), 'ok')))) }).toMatchObject({ got: expected })
})
