import { describe, expect, test } from 'vitest'
import { HARMLESS, SETTINGS, success, survival } from '../../../test/support/overload-cases.ts'
import { parseScenario } from '../../lab/simulator/scenario.ts'
import { simulate } from '../../lab/simulator/simulate.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'
import { Queue } from '../queue.ts'
import { AdaptiveLimit } from './adaptive-limit.ts'

const seed = 101
const { base } = SETTINGS

describe.each(['guard', 'gateway'])('%s', (front) => {
  const how = { front, seed }
  const off = { ...how, adaptive: false }

  test.each(Object.keys(HARMLESS))('does no harm: %s', (name) => {
    const adapted = success(name, base, how)
    // Most cases lose nothing, and need no second run.
    if (adapted !== 1) expect(adapted).toBeGreaterThanOrEqual(success(name, base, off) - 0.005)
  })

  test.each([
    ['1 worker', 9014],
    ['300 ms', 9001],
    ['1 worker', 293],
    ['1 worker', 570],
    ['300 ms', 9008],
    ['300 ms', 9014],
  ])('polls that by chance no quick request has passed start no trial: %s, seed %i', (setting, seed) => {
    expect(success('a majority of polls that outlast the deadline', SETTINGS[setting], { front, seed })).toBe(1)
  })

  test.each([
    ['2× overload', 0.9],
    ['2× overload, varied work', 0.9],
    ['2× overload beside long polls', 0.9],
    ['2× overload beside cache hits', 0.9],
    ['2× overload beside 5 ms deadlines', 0.9],
    ['2× overload, callers leave at a fifth of the deadline', 0.85],
    ['5× slower', 0.85],
    ['5× slower beside cache hits', 0.85],
  ])('survives: %s', (name, least) => {
    const { goodput, recoveryMs } = survival(name, base, how)
    expect(goodput).toBeGreaterThanOrEqual(least)
    expect(recoveryMs).toBeLessThanOrEqual(1000)
  })

  test.each(['2× overload', '5× slower'])('collapses without it: %s', (name) => {
    expect(survival(name, base, off).goodput).toBeLessThan(0.7)
  })
})

describe.each(['50 clients', '1 worker', '100 workers', '300 ms', '10 s'])('%s', (setting) => {
  const how = { front: 'guard', seed }

  test.each([
    'a burst that takes 2/3 of the deadline',
    'steady at 75% of the deadline, from cold',
    'a jump to half the deadline',
  ])('loses nothing: %s', (name) => {
    expect(success(name, SETTINGS[setting], how)).toBe(1)
  })

  test('survives 2× overload', () => {
    const { goodput, recoveryMs } = survival('2× overload', SETTINGS[setting], how)
    expect(goodput).toBeGreaterThanOrEqual(0.9)
    expect(recoveryMs).toBeLessThanOrEqual(1000)
  })
})

test.each(['50 clients', '100 workers', '10 s'])('survives a fivefold slowdown: %s', (setting) => {
  expect(survival('5× slower', SETTINGS[setting], { front: 'guard', seed }).goodput).toBeGreaterThanOrEqual(0.85)
})

test.each([
  ['guard', 6],
  ['guard', 131],
  ['gateway', 62],
  ['gateway', 74],
])('adds no failures when a few slow requests block a lone worker: %s, seed %i', (front, seed) => {
  const run = (adaptive) =>
    success('90% load; 5% of requests take 1 s', SETTINGS['1 worker'], { front, seed, adaptive })
  expect(run(true)).toBeGreaterThanOrEqual(run(false))
})

const goodputs = (name) =>
  Array.from({ length: 20 }, (_, seed) => survival(name, base, { front: 'guard', seed }).goodput)

test('survives a fivefold slowdown whatever came just before it', () => {
  expect(Math.min(...goodputs('5× slower'))).toBeGreaterThanOrEqual(0.85)
})

test('cache hits seldom hide a slowdown', () => {
  expect(goodputs('5× slower beside cache hits').filter((goodput) => goodput < 0.85).length).toBeLessThanOrEqual(2)
})

test.each(['guard', 'gateway'])('takes a second chance once answers are late: %s', (front) => {
  expect(survival('5× slower', SETTINGS['300 ms'], { front, seed }).goodput).toBeGreaterThanOrEqual(0.55)
})

test('sheds no uploads that always outlast the deadline', () => {
  const clock = new VirtualClock()
  const queue = new Queue(clock, new AdaptiveLimit())
  let refused = 0
  const send = (latencyMs) => {
    const waiter = {
      admit: (permit) => clock.setTimer(() => permit.release(clock.now()), latencyMs),
      refuse: () => refused++,
    }
    queue.enter(waiter, 3000, clock.now())
  }
  send(5)
  for (let ms = 100; ms < 20_000; ms += 50) clock.setTimer(() => send(4000), ms)
  while (clock.step());
  expect(refused).toBe(0)
})

/** Success through two guards, as the second one's latency climbs in eight steps and traffic doubles. */
function climbInChain({ toMs, stepMs, seed }) {
  const climb = Array.from({ length: 8 }, (_, step) => ({
    kind: 'slow',
    latencyMs: 10 + ((toMs - 10) * (step + 1)) / 8,
    atMs: 2000 + stepMs * step,
    forMs: step === 7 ? 4000 : stepMs,
  }))
  const scenario = parseScenario({
    seed,
    durationMs: 8000,
    clients: { rate: 200, count: 30, policy: { deadlineMs: 600 } },
    services: { web: { latencyMs: 3, calls: ['db'] }, db: { latencyMs: 10 } },
    faults: [...climb, { kind: 'surge', atMs: 2000, times: 2 }],
    strategies: ['stormless'],
  })
  return simulate(scenario).runs[0]?.figures.success
}

test.each([
  [150, 5],
  [250, 2],
])("lets go of a limit that the next guard's trial seemed to prove: steps of %i ms, seed %i", (stepMs, seed) => {
  expect(climbInChain({ toMs: 250, stepMs, seed })).toBeGreaterThanOrEqual(0.99)
})

test.each([1, 2, 3, 4])('the holds of two guards do not add up on a steep climb: seed %i', (seed) => {
  expect(climbInChain({ toMs: 430, stepMs: 25, seed })).toBeGreaterThanOrEqual(0.99)
})
