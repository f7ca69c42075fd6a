import { expect, test } from 'vitest'
import { many, setUp, status } from '../../test/support/engine.ts'
import { policy, retry } from '../index.ts'

const busiestSecond = (times) =>
  Math.max(...times.map((from) => times.filter((at) => at >= from && at < from + 1000).length))

test.each([1, 50, 250])('no second has more than %i attempts, retries included', async (perSecond) => {
  const { retry, run, clock } = setUp({ rate: { perSecond }, wait: true, backoff: () => 0 })
  const times = []
  const send = () => (times.push(clock.now()) % 20 ? 'ok' : Promise.reject(status(503)))
  const count = Math.max(25, 4 * perSecond)
  expect(await run(many(count, () => retry(send)))).toEqual(Array(count).fill('ok'))
  expect(busiestSecond(times)).toBeLessThanOrEqual(perSecond)
  expect(clock.now()).toBeLessThan((1050 * times.length) / perSecond)
})

test('without `wait`, calls that would wait too long are shed', async () => {
  const { retry, run } = setUp({ rate: { perSecond: 10 }, deadlineMs: 1000 })
  const results = await run(many(20, () => retry(() => 'ok')))
  expect(results.map((result) => result.reason ?? result).sort()).toEqual([
    ...Array(7).fill('ok'),
    ...Array(13).fill('overloaded'),
  ])
})

test('a rate is checked, and needs a policy', async () => {
  expect(() => policy({ rate: { perSecond: 0 } })).toThrow('`rate.perSecond` must be a number above 0')
  expect(() => policy({ rate: 5 })).toThrow('an object with `perSecond`')
  await expect(retry(() => 1, { rate: { perSecond: 5 } })).rejects.toThrow('given to policy()')
})
