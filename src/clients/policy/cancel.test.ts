import { expect, test } from 'vitest'
import { hang, many, refused, setUp } from '../../../test/support/engine.ts'

const stop = new Error('stop')

test('aborting a batch starts none of its queued calls', async () => {
  const { once, scripted, run, snapshot } = setUp({ concurrency: 2 })
  const controller = new AbortController()
  const charge = scripted(hang)
  const batch = many(1000, () => once(charge, { signal: controller.signal }))
  controller.abort(stop)
  expect(new Set(await run(batch))).toEqual(new Set([stop]))
  expect(charge.times).toHaveLength(2)
  expect(snapshot()).toMatchObject({ active: 0, waiting: 0 })
})

test.each([
  ['retryOn', (abort) => ({ retryOn: abort })],
  ['backoff', (abort) => ({ backoff: () => abort() ?? 0 })],
  ['a listener that hears the breaker open', (abort) => ({ breaker: { failures: 1 }, onEvent: abort })],
  ['a listener that hears the budget empty', (abort) => ({ budget: { reserve: 0 }, wait: true, onEvent: abort })],
])('a call cancelled from %s ends there, and frees its slot once', async (_, options) => {
  const controller = new AbortController()
  const { retry, scripted, run, clock, snapshot } = setUp(options(() => controller.abort(stop)))
  const operation = scripted(refused())
  expect(await run(retry(operation, { signal: controller.signal }))).toBe(stop)
  await clock.advance(60_000)
  expect(operation.times).toEqual([0])
  expect(snapshot()).toMatchObject({ active: 0, waiting: 0 })
})

test('a call cancelled by the event that its own start causes sends nothing', async () => {
  const controller = new AbortController()
  const onEvent = ({ state }) => state === 'available' && controller.abort(stop)
  const { retry, once, scripted, run, clock } = setUp({ budget: { reserve: 0 }, onEvent })
  await run(retry(scripted(refused())))
  await clock.advance(5000)
  const charge = scripted('charged')
  expect(await run(once(charge, { signal: controller.signal }))).toBe(stop)
  expect(charge.times).toEqual([])
})
