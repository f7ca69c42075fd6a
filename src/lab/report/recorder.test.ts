import { expect, it } from 'vitest'
import { Recorder, stepFor } from './recorder.ts'

const FAULT = [{ label: 'down', fromMs: 2000, toMs: 4000 }]

/** A call every 10 ms for 10 s. Those that `fails` picks are sent twice and fail; the others take 5 ms. */
function record(fails) {
  const recorder = new Recorder(10_000, 500)
  for (let at = 0; at < 10_000; at += 10) {
    recorder.call(at)
    recorder.request(at)
    if (fails(at)) recorder.request(at)
    else recorder.success(at, at + 5)
  }
  return recorder
}

it('counts calls, requests and successes', () => {
  const recorder = record((at) => at >= 2000 && at < 4000)
  expect(recorder.figures(FAULT)).toMatchObject({ calls: 1000, success: 0.8, goodput: 80, amplification: 1.2 })
  expect(recorder.figures().peakLoad).toBe(200)
  expect(recorder.figures().p99Ms).toBeCloseTo(5, 1)
  const { load, goodput, p50Ms } = recorder.timeline()
  expect([load[3], load[4], goodput[3], goodput[4], p50Ms[4]]).toEqual([100, 200, 100, 0, null])
  expect(p50Ms.at(-1)).toBeCloseTo(5, 1)
})

it.each([
  ['at once', (at) => at >= 2000 && at < 4000, 0],
  ['later', (at) => at >= 2000 && at < 5700, 1700],
  ['after a relapse', (at) => at >= 7000 && at < 7500, 3500],
  ['never', (at) => at >= 2000, null],
  ['after a last stray failure', (at) => at === 6050, 2100],
  ['only to a level that was poor all along', (at) => at % 20 === 0, null],
])('times a recovery that comes %s', (_, fails, expected) => {
  expect(record(fails).figures(FAULT).recoveryMs).toBe(expected)
})

it('reports no recovery where no call followed the fault', () => {
  expect(record(() => true).figures([{ label: 'down', fromMs: 0, toMs: 10_000 }]).recoveryMs).toBeUndefined()
})

it('has no figures to give for no calls', () => {
  expect(new Recorder(1000).figures()).toMatchObject({ calls: 0, success: null, amplification: null, p50Ms: null })
})

it('chooses round steps', () => {
  expect([100, 10_000, 20_000, 30_000, 3_600_000].map(stepFor)).toEqual([10, 200, 250, 500, 50_000])
})
