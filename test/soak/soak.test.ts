import { expect, test } from 'vitest'
import { soak } from './soak.ts'

test('through kills and faults, the chain repeats no write, keeps every deadline and leaks nothing', async () => {
  const { problems } = await soak({ seed: 1, rate: 100, roundMs: 1500, roundsPerHalf: 2 })
  expect(problems).toEqual([])
}, 300_000)
