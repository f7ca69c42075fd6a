import { expect, test } from 'vitest'
import { recoveryMs, runLoad } from './load.ts'
import { seededRandom } from './random.ts'
import { VirtualClock } from './virtual-clock.ts'

function run(options, call) {
  const clock = new VirtualClock()
  return clock.run(runLoad({ clock, rate: 100, durationMs: 400, ...options }, () => call(clock)))
}

test('keeps its schedule however slow the answers, and tallies calls by when they were due', async () => {
  const result = await run({}, (clock) => clock.sleep(5000))
  expect(result.tallies).toEqual(Array(4).fill({ calls: 10, succeeded: 10 }))
  expect(result).toMatchObject({ calls: 40, succeeded: 40, skipped: 0, worstLagMs: 0 })
})

test('a surge multiplies the rate, even one that falls between two calls', async () => {
  const result = await run({ rate: 1, surges: [{ atMs: 100, forMs: 100, times: 100 }] }, async () => true)
  expect(result.tallies.map(({ calls }) => calls)).toEqual([1, 10, 0, 0])
})

test('random arrivals average the rate', async () => {
  const { calls, tallies } = await run({ random: seededRandom(1), durationMs: 20_000 }, async () => true)
  expect(calls / 2000).toBeCloseTo(1, 1)
  expect(new Set(tallies.map((tally) => tally.calls)).size).toBeGreaterThan(5)
})

test('pending calls are bounded', async () => {
  expect(await run({ maxPending: 5 }, (clock) => clock.sleep(5000))).toMatchObject({ succeeded: 5, skipped: 35 })
})

test('recovery is the time until calls succeed for good', async () => {
  expect(recoveryMs(await run({}, async (clock) => clock.now() >= 250), 100)).toBe(200)
  expect(recoveryMs(await run({}, async () => true), 100)).toBe(0)
  expect(recoveryMs(await run({}, () => Promise.reject(new Error('down'))), 100)).toBe(Infinity)
})
