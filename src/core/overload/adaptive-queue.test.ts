import { describe, expect, test } from 'vitest'
import { HARMLESS, SETTINGS, success, survival } from '../../../test/support/overload-cases.ts'
import { parseScenario } from '../../lab/simulator/scenario.ts'
import { simulate } from '../../lab/simulator/simulate.ts'

const seed = 101
const { base } = SETTINGS

describe.each(['guard', 'gateway'])('%s', (front) => {
  const how = { front, seed }
  const off = { ...how, adaptive: false }

  test.each(Object.keys(HARMLESS))('does no harm: %s', (name) => {
    const adapted = success(name, base, how)
    // Most cases lose nothing, and need no second run.
    if (adapted < 1) expect(adapted).toBeGreaterThanOrEqual(success(name, base, off) - 0.005)
  })

  test.each([
    ['2× overload', 0.9],
    ['2× overload, varied work', 0.9],
    ['2× overload beside long polls', 0.9],
    ['2× overload beside cache hits', 0.9],
    ['2× overload beside 5 ms deadlines', 0.9],
    ['2× overload, callers leave at a fifth of the deadline', 0.85],
    ['5× slower', 0.85],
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
    expect(survival('2× overload', SETTINGS[setting], how).goodput).toBeGreaterThanOrEqual(0.9)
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

test.each([
  [150, 5],
  [250, 2],
])("lets go of a limit that the next guard's trial seemed to prove: steps of %i ms, seed %i", (stepMs, seed) => {
  const climb = [40, 70, 100, 130, 160, 190, 220, 250].map((latencyMs, step, { length }) => ({
    kind: 'slow',
    latencyMs,
    atMs: 2000 + stepMs * step,
    forMs: step === length - 1 ? 4000 : stepMs,
  }))
  const scenario = parseScenario({
    seed,
    durationMs: 8000,
    clients: { rate: 200, count: 30, policy: { deadlineMs: 600 } },
    services: { web: { latencyMs: 3, calls: ['db'] }, db: { latencyMs: 10 } },
    faults: [...climb, { kind: 'surge', atMs: 2000, times: 2 }],
    strategies: ['stormless'],
  })
  expect(simulate(scenario).runs[0]?.figures.success).toBeGreaterThanOrEqual(0.99)
})
