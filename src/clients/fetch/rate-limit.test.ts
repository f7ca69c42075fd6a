import { expect, test } from 'vitest'
import { createFetch } from '../../index.ts'
import { seededRandom } from '../../lab/random.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'

// Requests and answers overtake each other, and the batch begins in the middle of one of the API's seconds.
test.each([
  ['told the rate', { rate: { perSecond: 250 } }],
  ['reading headers', {}],
])('5,000 records at 250 a second take about 20 s and few refusals, %s', async (_, options) => {
  const clock = new VirtualClock()
  const random = seededRandom(1)
  const used = []
  let [refusals, stored, endedAt] = [0, 0, 0]
  async function api() {
    await clock.sleep(5 + Math.round(20 * random()))
    const second = Math.floor((clock.now() + 400) / 1000)
    used[second] = (used[second] ?? 0) + 1
    const left = 250 - used[second]
    await clock.sleep(5 + Math.round(20 * random()))
    if (left < 0) refusals++
    else [stored, endedAt] = [stored + 1, clock.now()]
    const headers = options.rate ? {} : { ratelimit: `"all";r=${Math.max(0, left)};t=1` }
    return new Response(null, { status: left < 0 ? 429 : 201, headers })
  }
  const fetch = createFetch({
    fetch: api,
    clock,
    random,
    wait: true,
    concurrency: 50,
    idempotencyKey: true,
    ...options,
  })
  const batch = Promise.all(Array.from({ length: 5000 }, () => fetch('http://api.test', { method: 'POST' })))
  await clock.advance(60_000)
  await batch
  expect(stored).toBe(5000)
  expect(endedAt).toBeLessThan(22_000)
  expect(refusals).toBeLessThan(10)
})
