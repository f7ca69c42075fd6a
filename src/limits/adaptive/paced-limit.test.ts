import { setImmediate as nextTurn } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { Guard } from '../../guard/guard.ts'
import { RequestScope } from '../../guard/request-scope.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'
import { Queue } from '../queue.ts'
import { PacedLimit } from './paced-limit.ts'

function compute(ms) {
  for (const until = performance.now() + ms; performance.now() < until; );
}

/** Sends 30 requests without letting the loop rest. Gives how many had to wait, and the order in which all ran. */
async function saturate(options) {
  await nextTurn()
  const guard = new Guard(options)
  const ran = []
  const send = (n) =>
    new Promise((resolve, refuse) => {
      const visit = new RequestScope(guard.settings.clock, 'GET', () => undefined)
      const admit = () => {
        compute(8)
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

/** Something else fills the loop, and gives it no turn. Gives how many of 40 requests, with 1 s each, started at once. */
async function startedBesideOtherWork(latencyMs) {
  await nextTurn()
  const clock = new VirtualClock()
  const queue = new Queue(clock, new PacedLimit(clock))
  let started = 0
  const send = () => {
    compute(6)
    const waiter = { admit: (permit) => clock.setTimer(() => permit.release(clock.now()), latencyMs), refuse() {} }
    if (!queue.enter(waiter, 1000, clock.now())) started++
  }
  for (let n = 0; n < 40; n++) clock.setTimer(send, n * 100)
  while (clock.step());
  return started
}

test('a full event loop holds no request of a service that needs most of the deadline', async () => {
  expect(await startedBesideOtherWork(10)).toBeLessThan(40)
  expect(await startedBesideOtherWork(750)).toBe(40)
})
