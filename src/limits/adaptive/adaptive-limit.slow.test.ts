import { describe, expect, test } from 'vitest'
import { HARMLESS, SETTINGS, success, survival } from '../../../test/support/overload-cases.ts'
import { parseScenario } from '../../lab/simulator/scenario.ts'
import { simulate } from '../../lab/simulator/simulate.ts'

const seed = 101
const { base } = SETTINGS

describe('survives', () => {
  test.each([
    ['5× slower, varied work', 'guard', 16, 0.83],
    ['5× slower, varied work', 'gateway', 4, 0.86],
    ['5× slower, varied work', 'guard', 2, 0.8],
    ['5× slower, callers send no deadline', 'gateway', 16, 0.8],
    ['5× slower beside cache hits', 'guard', 4, 0.85],
    ['2× overload, varied work', 'gateway', 16, 0.9],
    ['2× overload, varied work', 'guard', 4, 0.9],
    ['2× overload beside long polls', 'guard', 1, 0.9],
    ['2× overload beside 5 ms deadlines', 'guard', 1, 0.9],
    ['2× overload, callers leave at a fifth of the deadline', 'guard', 1, 0.85],
    ['2× overload, callers leave at a fifth of the deadline', 'gateway', 4, 0.85],
    ['2× overload, attempts time out at a third', 'gateway', 4, 0.9],
  ])('%s: %s × %i', (name, front, instances, least) => {
    const { goodput, recoveryMs } = survival(name, base, { front, instances, seed })
    expect(goodput).toBeGreaterThanOrEqual(least)
    expect(recoveryMs).toBeLessThanOrEqual(2 * base.deadlineMs)
  })

  test.each(['guard', 'gateway'])('a slowdown of 8 s, whatever came just before it: one %s', (front) => {
    for (let seed = 0; seed < 4; seed++) {
      const { goodput, recoveryMs } = survival('5× slower', base, { front, seed, faultMs: 8000 })
      expect(goodput).toBeGreaterThanOrEqual(0.85)
      expect(recoveryMs).toBeLessThanOrEqual(1000)
    }
  })

  test.each(['1 worker', '300 ms'])('2× overload: %s', (setting) => {
    expect(survival('2× overload', SETTINGS[setting], { front: 'guard', seed }).goodput).toBeGreaterThanOrEqual(0.9)
  })

  test.each(['2× overload', '5× slower'])('only with the limit: %s', (name) => {
    expect(survival(name, base, { front: 'guard', seed, adaptive: false, faultMs: 16_000 }).goodput).toBeLessThan(0.7)
  })
})

describe.each([
  ['guard', 1],
  ['gateway', 4],
])('does no harm: %s × %i', (front, instances) => {
  const how = { front, instances, seed }

  test.each(Object.keys(HARMLESS))('%s', (name) => {
    const adapted = success(name, base, how)
    // Most cases lose nothing, and need no second run.
    const unadapted = adapted === 1 ? 1 : success(name, base, { ...how, adaptive: false })
    expect(adapted).toBeGreaterThanOrEqual(unadapted - 0.005)
  })
})

describe.each(['1 worker', '300 ms', '10 s'])('%s', (setting) => {
  test.each([
    'a burst that takes 2/3 of the deadline',
    'steady at 75% of the deadline, from cold',
    'a jump to half the deadline',
  ])('loses nothing: %s', (name) => {
    expect(success(name, SETTINGS[setting], { front: 'guard', seed })).toBe(1)
  })
})

test.each([
  ['1 worker', 9014],
  ['300 ms', 9001],
  ['1 worker', 293],
  ['1 worker', 570],
  ['300 ms', 9008],
  ['300 ms', 9014],
])('polls that by chance no quick request has passed set no limit: %s, seed %i', (setting, seed) => {
  expect(success('a majority of polls that outlast the deadline', SETTINGS[setting], { front: 'guard', seed })).toBe(1)
})

test.each(['guard', 'gateway'])('adds no failures on average when slow requests block a lone worker: %s', (front) => {
  const run = (adaptive) =>
    [6, 62, 74, 131]
      .map((seed) => success('90% load; 5% of requests take 1 s', SETTINGS['1 worker'], { front, seed, adaptive }))
      .reduce((sum, share) => sum + share)
  expect(run(true)).toBeGreaterThanOrEqual(run(false))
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
])("the next guard's trial does not pass for a queue: steps of %i ms, seed %i", (stepMs, seed) => {
  expect(climbInChain({ toMs: 250, stepMs, seed })).toBeGreaterThanOrEqual(0.99)
})

test.each([1, 2, 3, 4])('the delays of two guards do not add up on a steep climb: seed %i', (seed) => {
  expect(climbInChain({ toMs: 430, stepMs: 25, seed })).toBeGreaterThanOrEqual(0.99)
})
