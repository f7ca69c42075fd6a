import { expect, test } from 'vitest'
import { faulty } from '../../test/support/http.ts'
import { runTrial } from './trial.ts'

test('calls that could not be made count as failed', async () => {
  const plan = { label: 'down', fault: { kind: 'error', atMs: 0, forMs: 50 }, rate: 100, durationMs: 300, stepMs: 100 }
  const { figures } = await runTrial(await faulty(), { ...plan, maxPending: 0 }, async () => true)
  expect(figures).toMatchObject({ calls: 30, success: 0, recoveryMs: null })
})
