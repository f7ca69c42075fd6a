import { expect, test } from 'vitest'
import { VirtualClock } from '../../lab/virtual-clock.ts'
import { Ledger } from './ledger.ts'
import { statusOf } from './status.ts'
import { countEvent, emptyTally } from './tally.ts'

/** A serving process whose state, and whose answer when it is asked, a test may set. */
function worker() {
  let tally = emptyTally()
  const state = { name: 'app', breaker: 'closed', budget: 30.9, active: 0, waiting: 0, replicas: [replica('a')] }
  const self = {
    state,
    answers: Promise.resolve(),
    count(calls, call = {}) {
      const event = { type: 'call', name: 'app', result: 'success', attempts: 1, durationMs: 4, ...call }
      for (let n = 0; n < calls; n++) countEvent(tally, { history: [{ replica: 'a' }], ...event })
    },
    async figures() {
      await self.answers
      const taken = tally
      tally = emptyTally()
      return { connections: 1, replayBytes: 0, memoryBytes: 0, upstreams: [state], tally: taken }
    },
  }
  return self
}

const replica = (name, breaker = 'closed') => ({ name, breaker, pending: 0, weight: 1, backup: false })

function setUp(count = 1) {
  const clock = new VirtualClock()
  const workers = Array.from({ length: count }, worker)
  const ledger = new Ledger(() => workers.map((each) => each.figures()), clock)
  async function read(since) {
    await clock.run(ledger.refresh())
    return statusOf(ledger, {}, since).upstreams[0]
  }
  return { clock, workers, ledger, read }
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
  [{ history: [{ replica: 'a', status: 500 }] }, {}, ['20% of calls failed']],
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
