import { expect, test } from 'vitest'
import { soak } from '../soak/soak.ts'
import { hasPostgres } from '../support/postgres.ts'

test.skipIf(!hasPostgres())(
  'through kills and faults, the chain repeats no write, keeps every deadline and leaks nothing',
  async () => {
    const { problems } = await soak({ seed: 1, rate: 100, roundMs: 1500, roundsPerHalf: 4 })
    expect(problems).toEqual([])
  },
  600_000,
)
