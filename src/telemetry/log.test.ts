import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { pino } from 'pino'
import { afterEach, expect, onTestFinished, test, vi } from 'vitest'
import { errorWith, hang, many, refused, settled, setUp, status } from '../../test/support/engine.ts'
import { faulty } from '../../test/support/http.ts'
import { createFetch, policy, retry } from '../index.ts'
import { VirtualClock } from '../lab/virtual-clock.ts'
import { eventLogger, logEvents, subscribe } from '../log.ts'

afterEach(() => vi.restoreAllMocks())

function memoryLog() {
  const lines = []
  const logger = pino({ base: null, timestamp: false }, { write: (line) => lines.push(JSON.parse(line)) })
  const sum = (read) => lines.filter(({ event }) => event === 'summary').reduce((all, line) => all + read(line), 0)
  return { lines, logger, sum }
}

function logged(options = {}) {
  const clock = new VirtualClock()
  const { logger, ...log } = memoryLog()
  const onEvent = eventLogger({ logger, clock })
  onTestFinished(onEvent.flush)
  return { ...setUp({ name: 'orders', clock, onEvent, ...options }), ...log, onEvent }
}

test.each([1, 2000])('100,000 failing calls to %i dependencies in 10 s write at most 20 lines', async (names) => {
  const { clock, onEvent, lines, sum } = logged()
  const policies = Array.from({ length: names }, (_, n) => policy({ name: `d${n}`, clock, onEvent, attempts: 1 }))
  const error = refused()
  let attempts = 0
  const fail = () => {
    attempts++
    throw error
  }
  const reasons = {}
  const calls = []
  for (let batch = 0; batch < 100; batch++) {
    for (let n = 0; n < 1000; n++) {
      const call = policies[calls.length % names].retry(fail)
      calls.push(call.catch(({ reason }) => Object.assign(reasons, { [reason]: (reasons[reason] ?? 0) + 1 })))
    }
    await clock.advance(80)
  }
  await clock.run(Promise.all(calls))
  await clock.advance(10_000 - clock.now())

  expect(lines.length).toBeLessThanOrEqual(20)
  expect(sum((line) => line.calls)).toBe(100_000)
  expect(sum((line) => line.results['gave-up'])).toBe(100_000)
  expect(sum((line) => line.attempts)).toBe(attempts)
  expect(sum((line) => line.causes.ECONNREFUSED)).toBe(attempts)
  for (const reason in reasons) expect(sum((line) => line.reasons[reason] ?? 0)).toBe(reasons[reason])
})

test('a change is written at once, and calls when the interval ends', async () => {
  const { retry, run, scripted, clock, lines } = logged({ attempts: 1, breaker: { failures: 2, holdMs: 0 } })
  for (let n = 0; n < 3; n++) await run(retry(scripted(status(503))))
  expect(lines).toEqual([
    { level: 40, event: 'breaker', dependency: 'orders', state: 'open', msg: 'orders: breaker is open' },
  ])
  await clock.advance(1000)
  await run(retry(scripted('ok')))
  expect(lines[1]).toMatchObject({ level: 30, msg: 'orders: breaker is closed' })
  await clock.advance(60_000)
  expect(lines.slice(2).map(({ msg }) => msg)).toEqual([
    'orders: 4 calls in 10.0 s took 3 attempts; 3 gave up (attempts: 2, breaker-open: 1); attempts failed with 503: 2',
  ])
})

test('healthy calls write nothing, and a retry that helps is only information', async () => {
  const { retry, run, scripted, clock, lines } = logged()
  await run(many(100, () => retry(scripted('ok'))))
  await clock.advance(20_000)
  expect(lines).toEqual([])
  await run(retry(scripted(refused(), 'ok')))
  await clock.advance(10_000)
  expect(lines).toMatchObject([{ level: 30, calls: 1, attempts: 2, retries: 1, causes: { ECONNREFUSED: 1 } }])
})

test('a flapping breaker is cut short, and its last state is in the summary', async () => {
  const { retry, run, scripted, clock, lines } = logged({ attempts: 1, breaker: { failures: 1, holdMs: 0 } })
  for (let n = 0; n < 101; n++) {
    await run(retry(scripted(n % 2 ? 'ok' : refused())))
    await clock.advance(50)
  }
  await clock.advance(10_000)
  expect(lines).toHaveLength(5)
  expect(lines[4]).toMatchObject({ calls: 101, moreChanges: 97, states: { breaker: 'open' } })
})

test("flapping replicas leave room for the dependency's own breaker", () => {
  const { onEvent, lines } = logged()
  for (let n = 0; n < 50; n++) onEvent({ type: 'breaker', name: 'orders', replica: `r${n}`, state: 'open' })
  onEvent({ type: 'breaker', name: 'orders', state: 'open' })
  expect(lines.at(-1).msg).toBe('orders: breaker is open')
})

test('only a write counts as an unknown outcome', async () => {
  const { retry, once, run, onEvent, lines } = logged({ deadlineMs: 100 })
  await run(retry(hang))
  await run(once(hang))
  onEvent.flush()
  expect(lines).toMatchObject([{ results: { 'gave-up': 2 }, unknownWrites: 1, causes: { timeout: 2 } }])
})

test('so does a write whose caller stopped waiting', async () => {
  const { retry, once, clock, onEvent, lines } = logged()
  const controller = new AbortController()
  const calls = Promise.allSettled([retry, once].map((call) => call(hang, { signal: controller.signal })))
  await clock.advance(10)
  controller.abort()
  await calls
  onEvent.flush()
  expect(lines).toMatchObject([{ unknownWrites: 1, msg: expect.stringContaining('2 cancelled; 1 write may have') }])
})

test('causes are bounded in number', async () => {
  const { retry, run, scripted, onEvent, lines } = logged()
  await run(many(50, (n) => retry(scripted(errorWith({ code: `E${n}` })))))
  onEvent.flush()
  expect(Object.keys(lines[0].causes)).toHaveLength(11)
  expect(lines[0]).toMatchObject({ results: { error: 50 }, causes: { _OTHER: 40 } })
})

test('no path, query, header, key or error message reaches the log', async () => {
  const { logger, lines } = memoryLog()
  const stop = logEvents({ logger })
  const server = await faulty({ script: [503, 'drop', 500] })
  const init = { method: 'POST', idempotencyKey: 'secret', headers: { authorization: 'secret' } }
  await createFetch({ backoff: () => 0 })(`${server.url}/secret?token=secret`, init)
  await settled(retry(() => Promise.reject(Object.assign(new Error('secret'), { code: 'a secret=1' }))))
  await settled(retry(() => Promise.reject('secret')))
  stop()
  expect(lines).toMatchObject([
    { dependency: server.url, attempts: 3, results: { error: 1 }, causes: { 503: 1, UND_ERR_SOCKET: 1, 500: 1 } },
    { dependency: 'default', causes: { Error: 1, _OTHER: 1 } },
  ])
  expect(JSON.stringify(lines)).not.toContain('secret')
})

test('console gets one line, whatever is in a name', async () => {
  const warn = vi.spyOn(console, 'warn').mockImplementation(() => {})
  eventLogger({ clock: new VirtualClock() })({ type: 'budget', name: 'a\nb', state: 'empty' })
  expect(warn.mock.calls).toEqual([['stormless: a\\nb: budget is empty']])
})

test('a script exits at once, with its summary written', async () => {
  const script = `
    import { retry } from './src/index.ts'
    import { logEvents } from './src/log.ts'
    logEvents({ summaryMs: 3_600_000 })
    await retry(() => Promise.reject({ code: 'ECONNRESET' }), { attempts: 1 }).catch(() => {})`
  const args = ['--import', 'tsx', '--input-type=module', '-e', script]
  const { stderr } = await promisify(execFile)(process.execPath, args)
  expect(stderr).toMatch(/^stormless: default: 1 call in .* 1 gave up \(attempts: 1\).*\n$/)
})

test('a logger or subscriber that throws breaks nothing', async () => {
  const broken = vi.fn(() => {
    throw new Error('broken')
  })
  const clock = new VirtualClock()
  const stops = [
    subscribe(broken),
    subscribe(async () => broken()),
    logEvents({ logger: { info: broken, warn: broken }, clock }),
  ]
  const { retry, run, scripted } = setUp({ clock })
  expect(await run(retry(scripted(refused(), 'ok')))).toBe('ok')
  await clock.advance(10_000)
  expect(broken).toHaveBeenCalledTimes(3)
  for (const stop of stops) stop()
  await run(retry(scripted('ok')))
  expect(broken).toHaveBeenCalledTimes(3)
})

test('bad options are named', () => {
  expect(() => eventLogger({ logger: {} })).toThrow(/`logger` must be console, or a logger/)
  expect(() => logEvents({ summaryMs: Infinity })).toThrow(/`summaryMs` must be above 0 and at most a day/)
  expect(() => logEvents({ interval: 1 })).toThrow(/Unknown option `interval`/)
  expect(() => subscribe('call')).toThrow(/must be a function/)
})
