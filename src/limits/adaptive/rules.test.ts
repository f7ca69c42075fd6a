// One rule a test, on scripted traffic. What the rules achieve together is in adaptive-limit.test.ts.
import { describe, expect, test } from 'vitest'
import { FaultyService } from '../../lab/faulty-service.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'
import { MAX_WAITING, Queue } from '../queue.ts'
import { AdaptiveLimit } from './adaptive-limit.ts'
import { Callers } from './callers.ts'
import { Routes } from './routes.ts'

/** Queues before one pool that answers 200 a second. A request has 1 s, and needs no worker if it has an `ownMs`. */
function rig({ instances = 1, workers = 4, workMs = (_now) => 20 } = {}) {
  const clock = new VirtualClock()
  const pool = new FaultyService({ clock, workers, latencyMs: () => workMs(clock.now()) })
  const queues = Array.from({ length: instances }, () => new Queue(clock, new AdaptiveLimit()))
  function send({ leftMs = 1000, ownMs, path, to = 0 } = {}) {
    const request = { sentAt: clock.now() }
    const admit = (permit) => {
      request.waitedMs = clock.now() - request.sentAt
      const answer = () => {
        request.tookMs = clock.now() - request.sentAt
        permit.release(clock.now())
      }
      if (ownMs === undefined) pool.handle({ answer })
      else if (ownMs < Infinity) clock.setTimer(answer, ownMs)
    }
    queues[to].enter({ requester: { path }, admit, refuse: () => (request.isShed = true) }, leftMs, clock.now())
    return request
  }
  /** Returns the requests, which fill in as the clock runs. */
  function flow(perSecond, fromMs, toMs, options = {}) {
    const sent = []
    const next = () => sent.push(send(typeof options === 'function' ? options(clock.now()) : options))
    for (let ms = fromMs; ms < toMs; ms += 1000 / perSecond) clock.setTimer(next, ms - clock.now())
    return sent
  }
  function runTo(ms) {
    clock.setTimer(() => {}, ms - clock.now())
    while (clock.step(ms));
  }
  return { queue: queues[0], send, flow, runTo }
}

/** At twice its capacity from 1 s until `toMs`, and run until its limit has settled, at 6 s. */
function overloaded(toMs = 12_000, options = {}) {
  const system = rig(options)
  system.flow(100, 0, 1000)
  const sent = system.flow(400, 1000, toMs)
  system.runTo(6000)
  expect(system.queue.limit).toBeLessThan(Infinity)
  return { ...system, sent }
}

const shed = (requests) => requests.filter(({ isShed }) => isShed).length
const held = (requests) => requests.filter(({ waitedMs }) => waitedMs !== 0).length

describe('a limit', () => {
  test('keeps latency at half the deadline, and serves the newest while not all can be served', () => {
    const { sent, runTo } = overloaded(12_000)
    runTo(12_000)
    const served = sent.filter(({ sentAt, tookMs }) => sentAt > 6000 && tookMs)
    for (const { tookMs, waitedMs } of served) expect((tookMs - waitedMs) / 500).toBeCloseTo(1, 0.6)
    expect(served.filter(({ tookMs }) => tookMs > 1000)).toEqual([])
    expect(served.filter(({ waitedMs }) => waitedMs < 50).length).toBeGreaterThan(served.length / 4)
  })

  test('lasts while it holds anyone, and lapses three deadlines later', () => {
    const { queue, flow, runTo } = overloaded(12_000)
    flow(20, 12_000, 20_000)
    for (let ms = 6000; ms < 15_000; ms += 100) {
      runTo(ms)
      expect(queue.limit).toBeLessThan(Infinity)
    }
    runTo(17_000)
    expect(queue.limit).toBe(Infinity)
  })

  test('does not lapse while a backlog is being answered late, though callers have backed off', () => {
    const { queue, flow, runTo } = rig({ workMs: (now) => (now < 1000 ? 20 : 200) })
    flow(150, 0, 2500)
    flow(150, 8000, 8100)
    runTo(8100)
    expect(queue.limit).toBeLessThan(Infinity)
  })

  test('grows by half each round trip at most, so a lull lets no flood in', () => {
    const { queue, flow, runTo } = overloaded(6000)
    flow(100, 6000, 8000)
    runTo(8000)
    expect(queue.limit).toBeLessThan(10)
  })

  test('lets a waiter stay longer while latency is low', () => {
    const { flow, runTo, send } = overloaded(6000)
    flow(100, 6000, 8000)
    runTo(8000)
    const burst = Array.from({ length: 30 }, () => send({ leftMs: 600 }))
    runTo(10_000)
    expect(shed(burst)).toBe(0)
  })

  test('gives way slowly when its slots are held by requests that never end', () => {
    const { queue, flow, runTo } = overloaded(6000)
    flow(400, 6000, 8000, { ownMs: Infinity })
    runTo(8000)
    const { active } = queue
    flow(10, 8000, 12_000, { ownMs: Infinity })
    runTo(12_000)
    expect(queue.active - active).toBeGreaterThan(1)
    expect(queue.active - active).toBeLessThan(6)
  })

  test('leaves room for requests that others overtake', () => {
    const { queue, flow, runTo } = overloaded()
    flow(100, 6000, 9000, { leftMs: 60_000, ownMs: 30_000 })
    const polls = flow(1, 9000, 10_000, { leftMs: 60_000, ownMs: 30_000 })
    runTo(12_000)
    expect(queue.limit).toBeGreaterThan(380)
    expect(held(polls)).toBe(0)
  })

  test('ends for good when a deep cut has not lowered latency', () => {
    const { queue, flow, runTo } = rig({ workers: Infinity, workMs: (now) => Math.min(950, Math.max(20, now - 1000)) })
    flow(200, 0, 20_000)
    runTo(3500)
    expect(queue.limit).toBeLessThan(Infinity)
    const later = flow(10, 12_000, 20_000)
    flow(100, 14_000, 20_000)
    runTo(20_000)
    expect(held(later)).toBe(0)
  })

  test('gives an instance that came late its share', () => {
    const { flow, runTo } = rig({ instances: 2, workMs: () => 100 })
    const both = [flow(80, 0, 90_000), flow(80, 10_000, 90_000, { to: 1 })]
    runTo(90_000)
    const [early, late] = both.map((sent) => sent.filter(({ sentAt, tookMs }) => sentAt > 50_000 && tookMs).length)
    expect(late / early).toBeCloseTo(1, 0.3)
  })
})

describe('a delay', () => {
  /** Run until a trial has just begun. */
  function slowed() {
    const system = rig({ workers: Infinity, workMs: (now) => (now < 1000 ? 20 : Math.min(90, 20 + now - 1000)) })
    const sent = system.flow(1000, 0, 4000)
    for (let ms = 1000; system.queue.limit > 0 && ms < 2000; ms++) system.runTo(ms)
    expect(system.queue.limit).toBe(0)
    return { ...system, sent }
  }

  test('is short, sheds no one, and is not repeated once it has shown no queue', () => {
    const { sent, runTo } = slowed()
    runTo(5000)
    expect(shed(sent)).toBe(0)
    expect(Math.max(...sent.map(({ waitedMs }) => waitedMs))).toBeLessThan(200.001)
    expect(held(sent.filter(({ sentAt }) => sentAt > 1800))).toBe(0)
  })

  test('spares a request that another guard has delayed', () => {
    expect(slowed().send({ leftMs: 800 }).waitedMs).toBe(0)
  })

  test('sheds no one when the queue is full', () => {
    const { send } = slowed()
    expect(shed(Array.from({ length: MAX_WAITING + 1 }, () => send()))).toBe(0)
  })

  test('is not tried for a rise in traffic alone, on a service that is slow already, or for a negligible wait', () => {
    const quick = rig({ workers: Infinity, workMs: () => 50 })
    const slow = rig({ workers: Infinity, workMs: (now) => (now < 1000 ? 120 : 300) })
    const busy = rig({ workers: Infinity, workMs: (now) => (now < 500 ? 2 : 10) })
    const sent = [
      quick.flow(100, 0, 1000),
      quick.flow(1000, 1000, 2000),
      slow.flow(400, 0, 3000),
      busy.flow(5000, 0, 600),
    ]
    for (const { runTo } of [quick, slow, busy]) runTo(4000)
    expect(held(sent.flat())).toBe(0)
  })

  test('proves a queue only for a while, and sets no limit on one that can answer all in time', () => {
    const { queue, flow, runTo } = rig()
    flow(100, 0, 1000)
    flow(500, 1000, 1300)
    runTo(1200)
    expect(queue.limit).toBe(0)
    const later = flow(100, 1300, 9000)
    flow(10_000, 6000, 6015)
    runTo(9000)
    expect(shed(later)).toBe(0)
    expect(held(later.filter(({ sentAt }) => sentAt > 2700 && sentAt < 6000))).toBe(0)
  })
})

test('sheds no uploads that always outlast the deadline', () => {
  const { send, flow, runTo } = rig()
  send({ ownMs: 5 })
  const uploads = flow(60, 100, 8000, { ownMs: 1300 })
  runTo(10_000)
  expect(shed(uploads)).toBe(0)
})

test('a slow start does not hide a later overload', () => {
  const { queue, flow, runTo } = rig({ workMs: () => 100 })
  flow(10, 0, 1000, { ownMs: 900 })
  flow(10, 1000, 4000)
  flow(60, 4000, 9000)
  runTo(7300)
  expect(queue.limit).toBeLessThan(Infinity)
})

describe('routes', () => {
  test('one that skips the bottleneck is not shed for those that use it', () => {
    const { flow, runTo, sent } = overloaded()
    let id = 0
    const cached = flow(50, 6000, 12_000, () => ({ path: `/images/${id++}.png?v=a${id}`, ownMs: 2 }))
    runTo(13_000)
    expect(shed(sent)).toBeGreaterThan(1000)
    expect(held(cached.slice(50))).toBe(0)
  })

  test('one that turns to the bottleneck cannot flood it', () => {
    const { flow, runTo, sent } = overloaded()
    flow(200, 6000, 9000, { path: '/cached', ownMs: 2 })
    const missed = flow(2000, 9000, 10_000, { path: '/cached' })
    runTo(13_000)
    expect([...sent, ...missed].filter(({ sentAt, tookMs }) => sentAt > 6000 && tookMs > 1300)).toEqual([])
  })

  test('are told apart by what is not an id or a query, and only so many are kept', () => {
    const routes = new Routes()
    const first = routes.of('/a/1?x')
    expect(routes.of('/a/b2?y')).toBe(first)
    expect(routes.of('/a/b')).not.toBe(first)
    expect(routes.of('a'.repeat(300))).toBe(routes.of('a'.repeat(400)))
    for (let n = 0; n < 2000; n++) routes.of(n.toString(2).replaceAll('0', 'a').replaceAll('1', 'b'))
    expect(routes.of('/a/1')).not.toBe(first)
  })
})

describe('callers', () => {
  function after(...groups) {
    const callers = new Callers()
    for (const [count, ...request] of [[1, 1000, 10, 'heard', true], ...groups]) {
      for (let n = 0; n < count; n++) callers.learn(...request)
    }
    return callers
  }

  test('who come in troubled times, or have no deadline, do not set the usual one', () => {
    expect(after([500, 800, 500, 'heard', false], [500, Infinity, 10, 'heard', true]).deadlineMs).toBe(1000)
  })

  test('who were late do not set it even at first', () => {
    const callers = new Callers()
    callers.learn(5, 40, 'late', true)
    expect(callers.deadlineMs).toBe(0)
  })

  test('with a deadline far from the usual are not typical', () => {
    expect([5, 900, 60_000].map((allowedMs) => after().learn(allowedMs, 4, 'heard', true))).toEqual([
      false,
      true,
      false,
    ])
  })

  test('stay as long as most were seen to, until the limit is gone', () => {
    const left = [20, 1000, 200, 'deserted', true]
    expect(after([2, 1000, 200, 'deserted', true]).staysMs).toBe(1000)
    expect(after(left, [500, 1000, 10, 'heard', false]).staysMs).toBe(200)
    expect(after(left, [500, 1000, 10, 'heard', true]).staysMs).toBe(1000)
  })
})
