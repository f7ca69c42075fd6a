import { describe, expect, test } from 'vitest'
import { hang, many, refused, setUp, status } from '../../test/support/engine.ts'

describe('onRetry', () => {
  test('is awaited before each retry, and not after the last attempt', async () => {
    const told = []
    const onRetry = (retry) => clock.sleep(100).then(() => told.push(retry))
    const { retry, scripted, run, clock } = setUp({ attempts: 3, backoff: () => 10, onRetry })
    const errors = [refused(), status(503), refused()]
    const operation = scripted(...errors)
    expect((await run(retry(operation))).reason).toBe('attempts')
    expect(operation.times).toEqual([0, 110, 220])
    expect(told).toEqual([
      { attempt: 1, error: errors[0] },
      { attempt: 2, error: errors[1], status: 503 },
    ])
  })

  test.each([false, true])('cannot outlast the deadline (wait: %s)', async (wait) => {
    const { retry, scripted, run, clock } = setUp({ deadlineMs: 1000, backoff: () => 0, onRetry: hang, wait })
    expect(await run(retry(scripted(refused(), 'ok')))).toMatchObject({ reason: 'deadline', attempts: 1 })
    expect(clock.now()).toBe(1000)
  })

  test('ends the call by throwing', async () => {
    const stop = new Error('stop')
    const { retry, scripted, run, events } = setUp({ onRetry: () => Promise.reject(stop) })
    expect(await run(retry(scripted(refused(), 'ok')))).toBe(stop)
    expect(events).toMatchObject([{ result: 'error', attempts: 1 }])
  })
})

test('reset closes the breaker and refills the budget', async () => {
  const { retry, scripted, run, reset, snapshot } = setUp()
  const fresh = snapshot()
  await run(many(40, () => retry(scripted(refused()))))
  expect(snapshot().breaker).toBe('open')
  reset()
  expect(snapshot()).toEqual(fresh)
  expect(await retry(() => 'ok')).toBe('ok')
})
