// A call with a listener never starts as a stand-in, so the same story with and without one must go the same way.
import { channel } from 'node:diagnostics_channel'
import fc from 'fast-check'
import { expect, test, vi } from 'vitest'
import { hang, refused, settled, setUp, status } from '../../../test/support/engine.ts'
import { seededRandom } from '../../lab/random.ts'
import { timeLeft, withoutRetries } from '../../scope/context.ts'
import { FirstTry } from './first-try.ts'

const FAULTS = [undefined, undefined, refused(), status(503), status(429, { 'retry-after-ms': '200' }), status(500)]
const between = (min, max) => fc.integer({ min, max })

const stories = fc.record({
  seed: fc.integer(),
  options: fc.record({
    deadlineMs: fc.constantFrom(undefined, 40, 300, 2000),
    concurrency: fc.constantFrom(undefined, 1, 5),
    wait: fc.boolean(),
    layer: fc.constantFrom('nearest', 'here'),
    budget: fc.record({ reserve: between(0, 10) }),
    breaker: fc.record({ failures: between(2, 6), holdMs: between(0, 500) }),
  }),
})

async function play({ seed, options }, onEvent) {
  const outer = setUp({ ...options, onEvent }, seed)
  const { clock } = outer
  const inner = setUp({ clock, deadlineMs: 700, onEvent }, seed)
  const random = seededRandom(seed)
  const pick = (items) => items[Math.floor(random() * items.length)]
  const log = []
  const note = (...facts) => log.push([clock.now(), ...facts])
  const finish = async () => {
    await (random() < 0.03 ? hang() : clock.sleep(random() * 100))
    const fault = pick(FAULTS)
    if (fault) throw fault
    return 'ok'
  }
  const read = (context) => note(context.attempt, context.remainingMs, context.signal.aborted, timeLeft())
  const operations = [
    finish,
    () => 'at once',
    ({ attempt }) => {
      if (attempt === 1) throw refused()
    },
    (context) => finish(read(context)),
    (context) => finish().finally(() => read(context)),
    (context) => finish(clock.sleep(random() * 400).then(() => read(context))),
    () => inner.retry(finish),
    () => withoutRetries(() => inner.retry(finish)),
    () => inner.once(() => note('write')).then(finish),
    () => finish(settled(clock.sleep(random() * 400).then(() => inner.once(() => note('late write'))))),
  ]
  const call = async (number) => {
    await clock.sleep(random() * 1500)
    const result = await settled(outer.retry(pick(operations)))
    note(number, String(result), result?.history?.length, outer.snapshot(), inner.snapshot())
  }
  await clock.run(Promise.all(Array.from({ length: 60 }, (_, number) => call(number))))
  await clock.advance(2000)
  return [...log, outer.snapshot(), inner.snapshot()]
}

test('a call goes the same way with a stand-in as without', async () => {
  const start = vi.spyOn(FirstTry.prototype, 'start')
  const property = fc.asyncProperty(stories, async (story) => {
    start.mockClear()
    const heard = await play(story, () => {})
    expect(start).not.toHaveBeenCalled()
    expect(await play(story, undefined)).toEqual(heard)
    expect(start).toHaveBeenCalled()
  })
  await fc.assert(property, { seed: 20270102, numRuns: 150 })
})

test('a subscriber that comes during a call hears of its end', async () => {
  const { retry, after, run } = setUp({ onEvent: undefined })
  const call = retry(after(30, 'ok'))
  const heard = []
  const listen = (event) => heard.push(event)
  channel('stormless').subscribe(listen)
  await run(call)
  channel('stormless').unsubscribe(listen)
  expect(heard).toMatchObject([{ type: 'call', result: 'success', attempts: 1, durationMs: 30 }])
})

test('a budget that throws costs no slot', async () => {
  const deposit = () => {
    throw new Error('broken')
  }
  const { retry, run, snapshot } = setUp({ onEvent: undefined, budget: { deposit, withdraw: () => true } })
  expect([(await run(retry(hang))).message, snapshot().active]).toEqual(['broken', 0])
})
