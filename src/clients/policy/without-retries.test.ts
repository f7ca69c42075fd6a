import { expect, test } from 'vitest'
import { errorWith, hang, refused, setUp } from '../../../test/support/engine.ts'
import { withoutRetries } from '../../index.ts'

const broken = () => errorWith({ code: 'ECONNRESET' })

test.each([
  ['loses a race', errorWith({ code: '40001' })],
  ['is refused its connection', refused()],
])('a transaction that %s runs again', async (_name, error) => {
  const { retry, scripted, run } = setUp()
  const transaction = scripted(error, 'committed')
  expect(await run(retry(() => withoutRetries(transaction)))).toBe('committed')
})

test('so does one that was rolled back because a call inside broke', async () => {
  const { retry, scripted, run, clock } = setUp()
  const read = scripted(broken(), 'committed')
  expect(await run(retry(() => withoutRetries(() => setUp({ clock }).retry(read))))).toBe('committed')
})

test.each([
  ['loses its connection', broken(), () => {}],
  ['is still running when its attempt times out', hang, () => {}],
  ['has committed', 'committed', () => Promise.reject(refused())],
])('one that %s does not, and its outcome is unknown', async (_name, step, next) => {
  const { retry, scripted, run } = setUp({ attemptTimeoutMs: 100 })
  const transaction = scripted(step)
  const error = await run(retry(() => withoutRetries(transaction).then(next)))
  expect([error.reason, error.outcome, transaction.times.length]).toEqual(['unsafe', 'unknown', 1])
})
