import { expect, test } from 'vitest'
import { VirtualClock } from '../../lab/virtual-clock.ts'
import { Counter } from './counter.ts'
import { Ledger } from './ledger.ts'
import { statusOf } from './status.ts'

/** A serving process whose state, and whose answer when it is asked, a test may set. */
function worker(clock) {
  const counter = new Counter(clock)
  const state = { name: 'app', breaker: 'closed', budget: 30.9, active: 0, waiting: 0, replicas: [replica('a')] }
  const self = {
    state,
    answers: Promise.resolve(),
    /** Gives a function that ends the call. */
    start(call = {}, upload = undefined) {
      const report = { result: 'success', attempts: 1, durationMs: 4, history: [{ replica: 'a' }], ...call }
      const watcher = counter.watch({ upstream: 'app', upload })
      for (let n = 0; n < report.attempts; n++) watcher.onAttempt(report.history[0].replica, [])
      return () => watcher.onEnd(report)
    },
    count(calls, call = {}) {
      for (let n = 0; n < calls; n++) self.start(call)()
    },
    async figures() {
      await self.answers
      return { connections: 1, replayBytes: 0, memoryBytes: 0, upstreams: [state], ...counter.take() }
    },
  }
  return self
}

const replica = (name, breaker = 'closed') => ({ name, breaker, pending: 0, weight: 1, backup: false })

function setUp(count = 1) {
  const clock = new VirtualClock()
  const workers = Array.from({ length: count }, () => worker(clock))
  const ledger = new Ledger(() => workers.map((each) => each.figures()), clock)
  async function read(since) {
    await clock.run(ledger.refresh())
    return statusOf(ledger, {}, since).upstreams[0]
  }
  /** Starts 20 calls a second, each answered after the time that `latencyMs` gives. */
  async function load(seconds, latencyMs) {
    for (let n = 0; n < seconds * 20; n++) {
      const end = workers[0].start()
      if (latencyMs(n) < Infinity) clock.setTimer(end, latencyMs(n))
      await clock.advance(50)
    }
  }
  return { clock, workers, ledger, read, load }
}

test('figures add up across workers', async () => {
  const { workers, read, clock } = setUp(2)
  workers[0].count(90)
  workers[1].count(10, { attempts: 2, durationMs: 400 })
  Object.assign(workers[1].state, { breaker: 'open', waiting: 3 })
  await clock.advance(2000)
  expect(await read()).toMatchObject({
    ...{ breaker: 'open', openIn: 1, budget: 60, waiting: 3 },
    ...{ health: 'degraded', findings: ['breaker open in 1 of 2 workers'] },
    recent: { callsPerSecond: 50, attemptsPerSecond: 55, amplification: 1.1, success: 1, p50Ms: 4.11, p99Ms: 440 },
  })
})

test.each([
  [2001, 2000],
  [15_002, 15_000],
  [120_000, 120_000],
])('calls that end at a deadline, after %d ms, have a p99 of %d', async (durationMs, p99Ms) => {
  const { workers, read } = setUp()
  workers[0].count(50)
  workers[0].count(50, { durationMs })
  expect((await read()).recent.p99Ms).toBe(p99Ms)
})

test('a stuck worker holds up no reading, and its counts come later', async () => {
  const { workers, read, ledger, clock } = setUp(2)
  workers[1].answers = clock.sleep(5000)
  for (const each of workers) each.count(5)
  expect((await read()).total.calls).toBe(5)
  expect(ledger.state.workers).toBe(1)
  await clock.advance(5000)
  expect((await read()).total.calls).toBe(10)
  expect(ledger.state.workers).toBe(2)
})

test('recent figures fade, totals stay, and history is bounded', async () => {
  const { workers, read, clock } = setUp()
  workers[0].count(5, { result: 'gave-up', reason: 'deadline' })
  await clock.advance(9000)
  expect(await read()).toMatchObject({ health: 'down', recent: { gaveUp: { deadline: 5 } } })
  await clock.advance(3000)
  const { history, ...later } = await read(0)
  expect(later).toMatchObject({ health: 'idle', recent: { success: null, p99Ms: null }, total: { calls: 5 } })
  expect(history.map(({ callsPerSecond }) => callsPerSecond)).toEqual([5, ...Array(11).fill(0)])
  expect((await read(history.at(-3).at)).history).toEqual(history.slice(-2))
  await clock.advance(400_000)
  expect((await read(0)).history).toHaveLength(300)
})

test('servers that have left are forgotten', async () => {
  const { workers, ledger, clock } = setUp()
  workers[0].count(1)
  workers[0].count(1, { history: [{ replica: 'gone' }] })
  await clock.advance(1000)
  expect([...ledger.total.upstreams.get('app').servers.keys()]).toEqual(['a'])
})

test.each([
  [{}, {}, []],
  [{ result: 'cancelled' }, {}, ['20% of clients left before an answer']],
  [{ history: [{ replica: 'a', status: 500 }] }, {}, ['20% of calls failed', 'cause: status 500']],
  [{ result: 'gave-up', reason: 'overloaded' }, {}, ['20% of calls failed', 'shedding calls']],
  [{ attempts: 3 }, {}, ['1.40 attempts a call']],
  [{}, { replicas: [replica('a'), replica('b', 'open')] }, ['1 of 2 servers out']],
])('one call in five with %j, in state %j, is found to be %j', async (call, state, findings) => {
  const { workers, read } = setUp()
  workers[0].count(8)
  workers[0].count(2, call)
  Object.assign(workers[0].state, state)
  expect(await read()).toMatchObject({ findings, health: findings.length > 0 ? 'degraded' : 'healthy' })
})

test.each([
  ['never answers', Infinity],
  ['takes 5 s', 5000],
])('an upstream that took 20 ms and now %s is named within 4 s, and for as long as a call-out takes', async (_, ms) => {
  const { load, read } = setUp()
  await load(20, () => 20)
  expect((await read()).health).toBe('healthy')
  await load(4, () => ms)
  expect(await read()).toMatchObject({ health: 'degraded', findings: ['40 calls unanswered for over 2 s'] })
  await load(600, () => ms)
  expect((await read()).health).toBe('degraded')
})

test('attempts show in the second in which they are sent', async () => {
  const { load, read, clock } = setUp()
  await load(3, () => 10_000)
  await clock.advance(12_000)
  const { history } = await read(0)
  expect(history.map(({ attemptsPerSecond }) => attemptsPerSecond).slice(0, 4)).toEqual([20, 20, 20, 0])
  expect(history.slice(4).filter(({ attemptsPerSecond }) => attemptsPerSecond > 0)).toEqual([])
})

test('calls that are all stuck stay named after their clients stop starting more', async () => {
  const { workers, read, clock } = setUp()
  workers[0].start()
  await clock.advance(30_000)
  expect(await read()).toMatchObject({ stuck: 1, findings: ['1 call unanswered for over 2 s'] })
})

test.each([
  ['always takes 5 s', () => 5000],
  ['holds one call in five for a long poll', (n) => (n % 5 ? 20 : 30_000)],
])('an upstream that %s is healthy', async (_, latencyMs) => {
  const { load, read } = setUp()
  await load(60, latencyMs)
  expect((await read()).findings).toEqual([])
})

test('a lasting change of latency becomes usual', async () => {
  const { load, read } = setUp()
  await load(5, () => 20)
  await load(700, () => 3000)
  expect((await read()).findings).toEqual([])
})

test('a slow upload is not a slow upstream', async () => {
  const { workers, read, clock } = setUp()
  workers[0].start({}, { complete: false })
  await clock.advance(5000)
  expect(await read()).toMatchObject({ stuck: 0, findings: [] })
})

test('an open breaker keeps its cause, though no attempt has failed of late', async () => {
  const { workers, read, clock } = setUp()
  const history = [{ replica: 'a', failure: 'refused', error: { code: 'ECONNREFUSED' } }]
  workers[0].count(5, { result: 'gave-up', reason: 'attempts', history })
  workers[0].state.breaker = 'open'
  await clock.advance(30_000)
  expect((await read()).findings).toEqual(['breaker open', 'cause: connection refused (ECONNREFUSED)'])
})
