import { setImmediate as nextTurn } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { Guard } from '../../guard/guard.ts'
import { Visit } from '../../guard/visit.ts'

/** Sends 30 requests without letting the loop rest. Gives how many had to wait, and the order in which all ran. */
async function saturate(options) {
  await nextTurn()
  const guard = new Guard(options)
  const ran = []
  const send = (n) =>
    new Promise((resolve, refuse) => {
      const visit = new Visit(guard.settings.clock, () => undefined)
      const admit = () => {
        for (const until = performance.now() + 8; performance.now() < until; );
        resolve(ran.push(n))
        visit.finish()
      }
      guard.enter(visit, { admit, refuse })
    })
  const all = Array.from({ length: 30 }, (_, n) => send(n))
  const { waiting } = guard.snapshot()
  await Promise.all(all)
  return { waiting, ran }
}

test('while handlers fill the event loop, new requests are read first, and then all run in order', async () => {
  const { waiting, ran } = await saturate({ deadlineMs: 600_000 })
  expect(waiting).toBeGreaterThan(0)
  expect(ran).toEqual(Array.from({ length: 30 }, (_, n) => n))
})

test.each([{ deadlineMs: 600_000, adaptive: false }, {}])('none waits under %o', async (options) => {
  expect((await saturate(options)).waiting).toBe(0)
})
