import { expect, test } from 'vitest'
import { hang, setUp } from '../../test/support/engine.ts'

const FIVE_MINUTES = 300_000

test('a write with no deadline fails as unknown after five minutes of silence, and frees its slot', async () => {
  const { once, run, clock, snapshot } = setUp({ concurrency: 1 })
  expect(await run(once(hang))).toMatchObject({ reason: 'deadline', outcome: 'unknown', attempts: 1 })
  expect([clock.now(), snapshot().active]).toEqual([FIVE_MINUTES, 0])
})

test('a deadline of its own lets it take longer, and so do those of the writes inside it', async () => {
  const { once, after, run, clock } = setUp()
  const patient = setUp({ clock, deadlineMs: Infinity })
  expect(await run(patient.once(after(3 * FIVE_MINUTES, 'ok')))).toBe('ok')
  expect(await run(once(() => patient.once(after(3 * FIVE_MINUTES, 'ok'))))).toBe('ok')
})
