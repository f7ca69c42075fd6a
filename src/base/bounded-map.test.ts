import { expect, test } from 'vitest'
import { many } from '../../test/support/engine.ts'
import { createFetch } from '../index.ts'
import { VirtualClock } from '../lab/virtual-clock.ts'

test('past 1,000 origins, each keeps its limit', async () => {
  const clock = new VirtualClock()
  const open = new Map()
  let peak = 0
  const send = async (url) => {
    open.set(url, (open.get(url) ?? 0) + 1)
    peak = Math.max(peak, open.get(url))
    await clock.sleep(20)
    open.set(url, open.get(url) - 1)
    return new Response(null)
  }
  const fetch = createFetch({ clock, wait: true, concurrency: 1, fetch: send })
  await clock.run(many(3 * 1100, (n) => fetch(`http://o${n % 1100}.test/`)))
  expect([open.size, peak]).toEqual([1100, 1])
})

test('an origin that is failing is remembered, until it has been left alone for a minute', async () => {
  const clock = new VirtualClock()
  const send = async (url) => new Response(null, { status: url.includes('dead') ? 503 : 200 })
  const fetch = createFetch({ clock, attempts: 1, breaker: { failures: 1 }, fetch: send })
  const crawl = async (from) => {
    for (let n = from; n < from + 1200; n++) await fetch(`http://o${n}.test/`)
    return fetch.snapshot()
  }
  await fetch('http://dead.test/')
  expect(await crawl(0)).toContainEqual(expect.objectContaining({ name: 'http://dead.test', breaker: 'open' }))
  await clock.advance(61_000)
  const later = await crawl(1200)
  expect([later.length, later.some(({ breaker }) => breaker === 'open')]).toEqual([1000, false])
})
