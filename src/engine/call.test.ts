// Properties of the loop over random fault sequences.
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { errorWith, hang, refused, settled, setUp, status } from '../../test/support/engine.ts'
import { VirtualClock } from '../lab/virtual-clock.ts'
import { createCall } from './call.ts'
import { Dependency } from './dependency.ts'
import { resolveOptions } from './options.ts'

const FAULTS = {
  none: undefined,
  refused: refused(),
  reset: errorWith({ code: 'ECONNRESET' }),
  unavailable: status(503),
  timeout: status(504),
  limited: status(429, { 'retry-after-ms': '300' }),
  shed: status(503, { overloaded: 'true', 'retry-after': '1' }),
  bug: status(500),
  hang: 'hang',
}
const between = (min, max) => fc.integer({ min, max })
const sometimes = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 })

const storms = fc.record({
  seed: fc.integer(),
  options: fc.record({
    deadlineMs: between(20, 4000),
    attempts: fc.constantFrom(1, 2, 5, Infinity),
    attemptTimeoutMs: sometimes(between(10, 1000)),
    concurrency: sometimes(between(1, 20)),
    backoff: fc.record({ baseMs: between(0, 500) }),
    budget: fc.record({ ratio: fc.constantFrom(0, 0.1, 0.5), reserve: between(0, 30) }),
    breaker: fc.oneof(fc.constant(false), fc.record({ failures: between(1, 20), holdMs: between(0, 1500) })),
  }),
  // Each phase is a cycle of faults that lasts half a second.
  phases: fc.array(fc.array(fc.constantFrom(...Object.keys(FAULTS)), { minLength: 1, maxLength: 3 }), {
    minLength: 1,
    maxLength: 6,
  }),
  calls: fc.array(
    fc.record({
      gapMs: between(0, 30),
      latencyMs: between(0, 150),
      kind: fc.constantFrom('read', 'read', 'once', 'write inside retry'),
      cancelAfterMs: fc.option(between(0, 1000), { nil: undefined, freq: 2 }),
    }),
    { minLength: 50, maxLength: 150 },
  ),
})

async function play({ seed, options, phases, calls }) {
  const kit = setUp(options, seed)
  const { clock } = kit
  const writer = setUp({ clock, breaker: false })
  let turn = 0
  let at = 0
  const logs = calls.map(({ gapMs, latencyMs, kind, cancelAfterMs }) => {
    at += gapMs
    const log = { kind, startedAt: at, sent: [], writes: 0 }
    const operation = async () => {
      log.sent.push({ at: clock.now(), late: 'settledAt' in log, probe: kit.snapshot().breaker === 'open' })
      if (kind === 'once') log.writes++
      const cycle = phases[Math.floor(clock.now() / 500) % phases.length]
      const fault = FAULTS[cycle[turn++ % cycle.length]]
      // The write races the failure, so it may leave before the retry is decided, or after.
      const write = () => writer.once(() => log.writes++)
      if (kind === 'write inside retry') settled(clock.sleep((turn * 37) % 200).then(write))
      await (fault === 'hang' ? hang() : clock.sleep(latencyMs))
      if (fault) throw fault
    }
    log.done = clock.sleep(at).then(async () => {
      const controller = new AbortController()
      if (cancelAfterMs !== undefined) clock.setTimer(() => controller.abort(), cancelAfterMs)
      await settled(kit[kind === 'once' ? 'once' : 'retry'](operation, { signal: controller.signal }))
      log.settledAt = clock.now()
    })
    return log
  })
  await clock.run(Promise.all(logs.map(({ done }) => done)))
  const lastedMs = clock.now()
  await clock.advance(1250)
  return { ...kit, logs, lastedMs }
}

const holds = (check) =>
  fc.assert(
    fc.asyncProperty(storms, async (storm) => void (await check(await play(storm), storm.options))),
    { seed: 20270102, numRuns: 120 },
  )

test('retries stay within the ratio, the reserve and the idle refill', () =>
  holds(({ logs, lastedMs }, { budget }) => {
    // What follows a failed probe takes the place of a call that the breaker would have let through anyway.
    const paid = logs.flatMap(({ sent }) => sent.slice(0, -1)).filter(({ probe }) => !probe).length
    expect(paid).toBeLessThanOrEqual(logs.length * budget.ratio + budget.reserve + lastedMs / 10_000)
  }))

test('no attempt starts after the deadline or after its call settles, and each call settles on time, once', () =>
  holds(({ logs, events }, { deadlineMs }) => {
    for (const { startedAt, settledAt, sent } of logs) {
      expect(settledAt).toBeLessThanOrEqual(startedAt + deadlineMs)
      expect(sent.filter(({ at, late }) => late || at >= startedAt + deadlineMs)).toEqual([])
    }
    expect(events.filter(({ type }) => type === 'call')).toHaveLength(logs.length)
  }))

test('unsafe work is never repeated', () =>
  holds(({ logs }) => expect(logs.filter(({ writes }) => writes > 1)).toEqual([])))

test('the breaker never sticks, and no slot leaks', () =>
  holds(async ({ retry, run, snapshot }) => {
    expect(snapshot()).toMatchObject({ active: 0, waiting: 0 })
    expect(await run(retry(() => 'ok'))).toBe('ok')
    expect(snapshot().breaker).not.toBe('open')
  }))

test('a call counts as under way only from its start to its end, in whichever order they come', () => {
  const settings = resolveOptions({ clock: new VirtualClock() })
  const dependency = new Dependency(settings)
  const [neverStarted, cancelledFirst, usual] = [1, 2, 3].map(() =>
    createCall(dependency, settings, { safety: 'safe', send() {}, resolve() {}, reject() {} }),
  )
  cancelledFirst.cancel()
  cancelledFirst.start()
  usual.start()
  expect([dependency.calls, neverStarted.attempts]).toEqual([1, 0])
  usual.cancel()
  expect(dependency.isInUse).toBe(false)
})
