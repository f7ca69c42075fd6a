import { expect, test } from 'vitest'
import { FaultyService } from './faulty-service.ts'
import { seededRandom } from './random.ts'
import { VirtualClock } from './virtual-clock.ts'

function setUp(options) {
  const clock = new VirtualClock()
  const service = new FaultyService({ clock, random: seededRandom(1), ...options })
  const ends = []
  const send = (count = 1, work = undefined) => {
    for (let i = 0; i < count; i++) {
      const answer = (status) => ends.push([clock.now(), status])
      service.handle({ work, answer, drop: () => answer('dropped') })
    }
  }
  return { clock, service, ends, send }
}

test('requests beyond the workers wait their turn', async () => {
  const { clock, service, ends, send } = setUp({ workers: 2, latencyMs: 10 })
  send(5)
  expect([service.running, service.queued]).toEqual([2, 3])
  await clock.advance(100)
  expect(ends.map(([at]) => at)).toEqual([10, 10, 20, 20, 30])
})

test('a job keeps its worker through its own work', async () => {
  const { clock, ends, send } = setUp({ workers: 1, latencyMs: 10 })
  send(2, (done) => clock.setTimer(() => done(502), 5))
  await clock.advance(100)
  expect(ends).toEqual([
    [15, 502],
    [30, 502],
  ])
})

test('a fault strikes its share of requests, and only in its period', async () => {
  const { clock, ends, send } = setUp({ faults: [{ kind: 'error', rate: 0.3, atMs: 10, forMs: 10 }] })
  const failures = async () => {
    send(2000)
    await clock.advance(10)
    return ends.splice(0).filter(([, status]) => status === 503).length / 2000
  }
  expect([await failures(), await failures(), await failures()]).toEqual([0, expect.closeTo(0.3, 1), 0])
})

test('slowness applies to work begun while it lasts', async () => {
  const faults = [{ kind: 'slow', latencyMs: 100, forMs: 150 }]
  const { clock, ends, send } = setUp({ workers: 1, latencyMs: 10, faults })
  send(3)
  await clock.advance(1000)
  expect(ends.map(([at]) => at)).toEqual([100, 200, 210])
})

test('a hang holds the workers until it ends, however long the queue grows', async () => {
  const { clock, service, ends, send } = setUp({ workers: 1, faults: [{ kind: 'hang' }] })
  send(50_000)
  await clock.advance(1000)
  expect(ends).toEqual([])
  service.play([])
  expect(service.counts).toEqual({ received: 50_000, completed: 50_000 })
})

test('a restart loses running and queued work', async () => {
  const faults = [{ kind: 'restart', atMs: 5, forMs: 20 }]
  const { clock, service, ends, send } = setUp({ workers: 1, latencyMs: 10, faults })
  send(2)
  await clock.advance(24)
  expect(service.isUp).toBe(false)
  await clock.advance(1)
  send()
  await clock.advance(10)
  expect(ends).toEqual([
    [5, 'dropped'],
    [5, 'dropped'],
    [35, 200],
  ])
})

test('it holds no more than its capacity', () => {
  const { ends, send } = setUp({ capacity: 2, latencyMs: 10 })
  send(3)
  expect(ends).toEqual([[0, 503]])
})

test.each([
  [{ kind: 'explode' }, 'fault.kind'],
  [{}, 'needs a `kind`'],
  [{ kind: 'slow' }, 'needs `latencyMs`'],
  [{ kind: 'error', rate: 50 }, 'fault.rate'],
])('%o is refused', (fault, message) => {
  expect(() => setUp({ faults: [fault] })).toThrow(message)
})
