import { expect, test } from 'vitest'
import { refused, setUp } from '../../test/support/engine.ts'

async function waitsOfEachRetry(options, calls) {
  const { retry, scripted, run } = setUp({ budget: false, breaker: false, ...options })
  const operations = Array.from({ length: calls }, () => scripted(refused()))
  await run(Promise.allSettled(operations.map((operation) => retry(operation))))
  return operations[0].times.slice(1).map((_, n) => operations.map(({ times }) => times[n + 1] - times[n]))
}

test('the windows double up to the cap, and the draws are uniform within each', async () => {
  const calls = 2000
  const waits = await waitsOfEachRetry({ attempts: 9, deadlineMs: 1e6, backoff: { baseMs: 100, capMs: 5000 } }, calls)
  const windows = [100, 200, 400, 800, 1600, 3200, 5000, 5000]
  expect(waits).toHaveLength(windows.length)
  waits.forEach((draws, n) => {
    const shares = draws.map((ms) => ms / windows[n]).sort((a, b) => a - b)
    expect(shares.at(-1)).toBeLessThan(1)
    expect(shares.at(-1)).toBeGreaterThan(0.99)
    // Kolmogorov-Smirnov, at the 0.1% level.
    const distance = Math.max(...shares.map((share, rank) => Math.abs(share - (rank + 0.5) / calls)))
    expect(distance).toBeLessThan(1.95 / Math.sqrt(calls))
  })
})

test('a wait takes at most half the time left', async () => {
  const [waits] = await waitsOfEachRetry({ attempts: 2, deadlineMs: 200 }, 500)
  expect(Math.max(...waits)).toBeLessThan(100)
  expect(Math.max(...waits)).toBeGreaterThan(95)
})

test('the defaults carry at least 98% of lone calls over a one-second restart', async () => {
  const waits = await waitsOfEachRetry({}, 2000)
  const outlasted = waits[0].filter((_, call) => waits.reduce((sum, draws) => sum + draws[call], 0) >= 1000)
  expect(outlasted.length / 2000).toBeGreaterThan(0.98)
})

test('a wait from a function is not begun if it passes the deadline', async () => {
  const { retry, scripted, run, clock } = setUp({ deadlineMs: 1000, backoff: ({ attempt }) => attempt * 400 })
  expect(await run(retry(scripted(refused())))).toMatchObject({ reason: 'deadline', attempts: 2 })
  expect(clock.now()).toBe(400)
})
