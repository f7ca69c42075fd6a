import { afterEach, expect, test, vi } from 'vitest'
import { hang, many, refused, setUp } from '../../test/support/engine.ts'
import { policy } from '../index.ts'
import { VirtualClock } from '../lab/virtual-clock.ts'

afterEach(() => vi.useRealTimers())

test('calls go on after a test framework has dropped every timer', async () => {
  vi.useFakeTimers()
  const { retry } = policy()
  retry(hang)
  await vi.advanceTimersByTimeAsync(1)
  vi.clearAllTimers()
  const result = retry(({ attempt }) => (attempt === 1 ? Promise.reject(refused()) : 'ok'))
  await vi.advanceTimersByTimeAsync(1000)
  expect(await result).toBe('ok')
})

test('a deadline passes when fake timers are advanced at once', async () => {
  vi.useFakeTimers()
  const call = policy().retry(hang)
  vi.advanceTimersByTime(10_001)
  await expect(call).rejects.toMatchObject({ reason: 'deadline' })
})

/** A process that is frozen from 100 ms to 60 s. Timers that fell due meanwhile fire when it wakes. */
function frozen() {
  const real = new VirtualClock()
  const wakeFor = (at) => (at > 100 && at < 60_000 ? 60_000 : at)
  const clock = {
    now: () => real.now(),
    setTimer: (fire, ms) => real.setTimer(fire, wakeFor(real.now() + ms) - real.now()),
  }
  return { real, ...setUp({ clock }) }
}

test('after a freeze, an answer that is read just after the timers is used', async () => {
  const { real, retry } = frozen()
  expect(await real.run(retry(() => real.sleep(60_001).then(() => 'ok')))).toBe('ok')
})

test('a freeze opens no breaker, and calls with no answer still settle', async () => {
  const { real, retry, snapshot } = frozen()
  const errors = await real.run(many(30, () => retry(hang)))
  expect(new Set(errors.map(({ reason }) => reason))).toEqual(new Set(['deadline']))
  expect([real.now(), snapshot().breaker]).toEqual([60_100, 'closed'])
})

test('a call that has left the queue runs once, though its timer could not be cancelled', async () => {
  const real = new VirtualClock()
  const clock = {
    now: () => real.now(),
    setTimer(fire, ms) {
      real.setTimer(fire, ms)
      return () => {}
    },
  }
  const { retry, snapshot } = policy({ clock, concurrency: 1, deadlineMs: 1000 })
  const work = vi.fn(() => real.sleep(400).then(() => 'ok'))
  expect(await real.run(Promise.all([retry(work), retry(work)]))).toEqual(['ok', 'ok'])
  await real.advance(1000)
  expect([work.mock.calls.length, snapshot()]).toMatchObject([2, { active: 0, waiting: 0 }])
})
