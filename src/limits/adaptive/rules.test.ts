// One rule a test, on scripted traffic. What the rules achieve together is in adaptive-limit.slow.test.ts.
import { describe, expect, test } from 'vitest'
import { FaultyService } from '../../lab/faulty-service.ts'
import { seededRandom } from '../../lab/random.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'
import { MAX_WAITING, Queue } from '../queue.ts'
import { AdaptiveLimit } from './adaptive-limit.ts'
import { Answers } from './answers.ts'
import { Callers } from './callers.ts'
import { Lookout } from './lookout.ts'
import { Routes } from './routes.ts'
import { Trial } from './trial.ts'

/** Queues before one pool that answers 200 a second. A request has 1 s, and needs no worker if it has an `ownMs`. */
function rig({ instances = 1, workers = 4, workMs = (_now) => 20 } = {}) {
  const clock = new VirtualClock()
  const pool = new FaultyService({ clock, workers, latencyMs: () => workMs(clock.now()) })
  const queues = Array.from({ length: instances }, () => new Queue(clock, new AdaptiveLimit()))
  function send({ leftMs = 1000, ownMs, path, isDeserted, to = 0 } = {}) {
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
    queues[to].enter(
      { requester: { path, isDeserted }, admit, refuse: () => (request.isShed = true) },
      leftMs,
      clock.now(),
    )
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

  test('stays while every request is cut off at its deadline', () => {
    const { queue, flow, runTo } = overloaded(6000)
    flow(400, 6000, 14_000, { ownMs: 1000 })
    for (let ms = 9000; ms < 14_000; ms += 100) {
      runTo(ms)
      expect(queue.limit).toBeLessThan(5)
    }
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

  test('ends when no answer comes', () => {
    const { runTo, send, flow } = rig({ workers: Infinity })
    flow(1000, 0, 4000, (now) => ({ ownMs: now < 1000 ? 20 : now < 1060 ? now - 980 : Infinity }))
    runTo(1500)
    expect(send().waitedMs).toBe(undefined)
    runTo(3000)
    expect(send().waitedMs).toBe(0)
  })

  test('is at most a second, however long the deadline', () => {
    const { flow, runTo } = rig({ workers: Infinity, workMs: (now) => (now < 1000 ? 20 : 900) })
    const sent = flow(200, 0, 5000, { leftMs: 15_000 })
    runTo(9000)
    expect(Math.max(...sent.map(({ waitedMs }) => waitedMs))).toBeCloseTo(1000, 3)
  })

  test('is not tried when latency only varies', () => {
    const random = seededRandom(1)
    const { flow, runTo } = rig({ workers: Infinity, workMs: () => 200 + 600 * random() ** 2 })
    const sent = flow(200, 0, 20_000, { leftMs: 10_000 })
    const slowed = flow(200, 0, 20_000, { leftMs: 10_000, ownMs: 800 })
    runTo(21_000)
    expect(held([...sent, ...slowed].filter(({ sentAt }) => sentAt > 6000))).toBe(0)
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

test('callers who leave at once do not close the limit', () => {
  const { queue, flow, runTo } = overloaded()
  flow(4000, 6000, 6100, { ownMs: 1, isDeserted: true })
  runTo(8000)
  expect(queue.limit).toBeGreaterThan(30)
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

  test('one slow answer ends its free passage', () => {
    const route = new Routes().of('/a')
    const passes = [true, true, false].map((skipped) => {
      route.begin()
      route.end(skipped)
      return route.skipsLine
    })
    expect(passes).toEqual([false, true, false])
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

describe('answers', () => {
  test('that are quick count, unless they overtook the line', () => {
    const answers = new Answers()
    for (let n = 0; n < 5; n++) answers.end(answers.begin(1, true, 0), true, 100)
    expect([1, 20].map((load) => answers.end(answers.begin(load, true, 100), true, 101))).toEqual([true, false])
  })

  test('are in order of starting, but for those that are never held', () => {
    const answers = new Answers()
    expect([true, false, true].map((isCounted) => answers.begin(1, isCounted, 0).order)).toEqual([1, 1, 2])
  })

  test('give a trial the higher of its two throughputs', () => {
    const trial = new Trial(5, 40, 0)
    for (const order of [1, 2, 3]) trial.judge(order, 400)
    trial.answers = 100
    expect([trial.throughput(500), trial.throughput(2000)]).toEqual([0.2, 0.1])
  })
})

describe('the lookout', () => {
  /** Scripts answers to callers who stay 1 s. Each met a line of 10, and 40 are now in flight. */
  function climbing() {
    const answers = { started: 0, throughput: 0.01 }
    const lookout = new Lookout(answers)
    const hear = (now, latencyMs, last = {}) => {
      answers.median = { order: ++answers.started, latencyMs, load: 10, ahead: 10, bystanders: 0 }
      answers.last = { ...answers.median, ...last }
      return lookout.seesOverload(40, 1000, now)
    }
    for (const ms of [110, 220, 440]) hear(ms, ms)
    return { answers, lookout, hear }
  }

  test('starts a trial only on a long line that is still growing, and forgets it in time', () => {
    function hearRise(pending, throughput) {
      const answers = { started: 0, throughput }
      const lookout = new Lookout(answers)
      for (const latencyMs of [20, 90]) {
        answers.median = answers.last = { order: 1, latencyMs, load: 10, ahead: 10, bystanders: 0 }
        lookout.seesOverload(pending, 1000, 0)
      }
      return lookout
    }
    expect([hearRise(20, 0.1).delayMs, hearRise(40, 0.4).delayMs, hearRise(40, 0.1).delayMs]).toEqual([0, 0, 200])
    const lookout = hearRise(40, 0.1)
    lookout.seesOverload(1, 1000, 1600)
    expect(lookout.trial).toBe(undefined)
  })

  test('delays on a steep climb, and ends any trial', () => {
    const { lookout, hear } = climbing()
    lookout.trial = new Trial(100, 40, 440)
    expect([hear(600, 600), lookout.delayMs, lookout.trial]).toEqual([false, 200, undefined])
  })

  test('then acts on the latest answer, unless that was only slow by itself', () => {
    expect(climbing().hear(600, 600, { latencyMs: 850 })).toBe(true)
    expect(climbing().hear(600, 600, { latencyMs: 850, ahead: 20 })).toBe(false)
  })

  test('leaves alone slow answers to a line that can be answered in time', () => {
    const { answers, hear } = climbing()
    answers.throughput = 0.05
    expect(hear(600, 950)).toBe(false)
  })

  test('takes a silence for a pause only if many answers were due, and no trial explains it', () => {
    expect(climbing().hear(3000, 950)).toBe(false)
    expect(climbing().hear(1000, 950)).toBe(true)
    const { lookout, hear } = climbing()
    lookout.trial = new Trial(100, 40, 2000)
    expect(hear(3000, 950)).toBe(true)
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
