import { expect, test, vi } from 'vitest'
import { hang, refused, setUp, status } from '../../../test/support/engine.ts'
import { createFetch, timeLeft, withFallback } from '../../index.ts'

/** Runs inside a deadline of 3 s. */
function within() {
  const kit = setUp()
  const outer = setUp({ clock: kit.clock, deadlineMs: 3000, attempts: 1 })
  const spare = vi.fn(() => `spare with ${timeLeft()} ms`)
  const race = (primary, options) => kit.run(outer.retry(() => withFallback(primary, spare, options)))
  return { ...kit, spare, race }
}

test('the spare is not asked when the primary answers', async () => {
  const { race, spare } = within()
  expect([await race(() => 'ok'), spare.mock.calls]).toEqual(['ok', []])
})

test('a hung primary leaves the spare a third of the time, or the reserve', async () => {
  const { race, retry } = within()
  expect(await race(hang)).toBe('spare with 1000 ms')
  expect(await race(() => retry(hang))).toBe('spare with 1000 ms')
  expect(await race(hang, { reserveMs: 250 })).toBe('spare with 250 ms')
})

test('the spare gets the error, with no deadline too', async () => {
  const error = new Error('no')
  expect(
    await withFallback(
      () => Promise.reject(error),
      (cause) => cause,
    ),
  ).toBe(error)
})

test('a 5xx, or a response that createFetch gave up on, is a failure, and a 404 is not', async () => {
  const answering = (code) => () =>
    createFetch({ attempts: 1, fetch: async () => new Response('', { status: code }) })('http://a.test/')
  for (const code of [429, 500, 503]) expect(await withFallback(answering(code), ({ status }) => status)).toBe(code)
  expect(await withFallback(answering(404), () => 'spare')).toBeInstanceOf(Response)
})

test('the spare runs after a write only if that provably failed', async () => {
  const { race, once, scripted, spare } = within()
  expect(await race(() => once(scripted(status(504))))).toMatchObject({ outcome: 'unknown' })
  expect(await race(() => once(() => 'charged').then(scripted(refused())))).toBeInstanceOf(Error)
  expect(spare).not.toHaveBeenCalled()
  expect(await race(() => once(scripted(status(429))))).toMatch('spare')
})

test('a write in flight gets the whole deadline', async () => {
  const { race, once, after, spare } = within()
  expect(await race(() => once(after(2500, 'charged')))).toBe('charged')
  expect(await race(() => once(hang))).toMatchObject({ outcome: 'unknown' })
  expect(spare).not.toHaveBeenCalled()
})

test('a primary that was left behind cannot write', async () => {
  const { race, once, clock } = within()
  const charge = vi.fn()
  expect(await race(() => clock.sleep(2500).then(() => once(charge)))).toMatch('spare')
  await clock.advance(1000)
  expect(charge).not.toHaveBeenCalled()
})

test('a primary that was left behind is aborted, and gives back its slot', async () => {
  const { race, retry, clock, snapshot } = within()
  const aborted = vi.fn(() => clock.now())
  await race(() => retry(({ signal }) => hang(signal.addEventListener('abort', aborted))))
  await clock.advance(1)
  expect(aborted).toHaveReturnedWith(2000)
  expect(snapshot().active).toBe(0)
})

test('a cancelled primary is not replaced', async () => {
  const { race, retry } = within()
  expect((await race(() => retry(hang, { signal: AbortSignal.abort() }))).name).toBe('AbortError')
})
