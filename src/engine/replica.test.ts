import { describe, expect, test } from 'vitest'
import { drive } from '../../test/support/replicas.ts'
import { seededRandom } from '../lab/random.ts'
import { Replica } from './replica.ts'

const healthy = () => 200
const taking = (ms) => () => [200, ms]
const failing =
  (share, random = seededRandom(7)) =>
  () =>
    random() < share ? 500 : 200
const costly =
  (share, times = 1, random = seededRandom(7)) =>
  () => [200, times * (random() < share ? 500 : 10)]
const alike = (count, server) => Object.fromEntries(Array.from({ length: count }, (_, n) => [n, server]))

/** Each replica's part of what was sent between two times. */
function shares({ sent }, from = 0, to = Infinity) {
  const counts = Object.values(sent).map((times) => times.filter((at) => at >= from && at < to).length)
  const total = counts.reduce((sum, count) => sum + count)
  return counts.map((count) => count / total)
}

const run = (servers, options = {}) => drive(servers, { rate: 200, seconds: 30, ...options })

describe('one bad replica of three', () => {
  test.each([1, 2, 3])('fails 3 calls in 10, and clients lose under 7 in 1000 (seed %i)', (seed) => {
    expect(run({ bad: failing(0.3, seededRandom(seed)), b: healthy, c: healthy }).lost).toBeLessThan(0.007 * 6000)
  })

  test('fails more often than the others, which fail too', () => {
    const others = failing(0.03)
    expect(shares(run({ bad: failing(0.3), b: others, c: others }))[0]).toBeLessThan(0.04)
  })

  test.each([
    [200, 0.035],
    [20, 0.07],
  ])('is 10 times slower, at %i calls a second', (rate, most) => {
    expect(shares(run({ slow: taking(200), b: healthy, c: healthy }, { rate }))[0]).toBeLessThan(most)
    const others = costly(0.3)
    expect(shares(run({ slow: costly(0.3, 10), b: others, c: others }, { rate }))[0]).toBeLessThan(most)
  })

  test.each([
    ['failing', failing(0.3), 200, 20_000],
    ['failing', failing(0.3), 20, 30_000],
    ['slow', taking(200), 200, 3000],
    ['slow', taking(200), 20, 15_000],
  ])('was %s, and gets its whole share back (case %#)', (_, fault, rate, withinMs) => {
    const tally = run({ a: (now) => (now < 20_000 ? fault() : 200), b: healthy, c: healthy }, { rate, seconds: 60 })
    expect(shares(tally, 10_000, 20_000)[0]).toBeLessThan(0.1)
    expect(shares(tally, 20_000 + withinMs)[0]).toBeCloseTo(1 / 3, 1)
  })

  test('keeps the traffic that the others have no room for', () => {
    /** It serves 100 requests a second, one at a time. */
    const queued =
      (server, freeAt = 0) =>
      (now) => {
        freeAt = Math.max(freeAt, now) + 10
        return [server(), freeAt - now]
      }
    const servers = { bad: queued(failing(0.1)), b: queued(healthy), c: queued(healthy) }
    // With an even share, 3.3% would fail.
    expect(run(servers, { rate: 250, deadlineMs: 1000 }).lost).toBeLessThan(0.033 * 7500)
  })

  test('is left alone with the breaker off', () => {
    expect(shares(run({ bad: failing(0.3), b: healthy, c: healthy }, { breaker: false }))[0]).toBeCloseTo(1 / 3)
  })
})

describe('shares stay even', () => {
  const everyThird =
    (calls = 0) =>
    () => [200, calls++ % 3 ? 10 : 300]

  test.each([
    ['all fail 30% of calls', alike(3, failing(0.3))],
    ['all become slow', alike(3, (now) => [200, now < 5000 ? 20 : 400])],
    ['some requests cost 50 times as much', alike(3, costly(0.3))],
    ['half do, on two replicas', alike(2, costly(0.5))],
    ['every third does, in step with the turns', alike(3, everyThird())],
    ['one fails 1% of calls', { a: failing(0.01), b: healthy, c: healthy }],
    ['one is twice as slow', { a: taking(20), b: taking(10), c: taking(10) }],
    ['one is 3 ms further away', { a: taking(3.5), b: taking(0.5), c: taking(0.5) }],
    ['one is far faster than the rest', { a: taking(0.5), b: taking(12), c: taking(12) }],
    ['one of two answers 404 at once', { a: () => [404, 0.5], b: taking(12) }],
  ])('when %s', (_, servers) => {
    for (const rate of [20, 200]) {
      const seen = shares(run(servers, { rate }))
      for (const share of seen) expect(Math.abs(share * seen.length - 1)).toBeLessThan(0.15)
    }
  })

  test('when a backup was faster, long ago', () => {
    const members = [new Replica('a'), new Replica('backup', 1, true)]
    run({ a: (now) => (now < 1000 ? 'refuse' : 200), backup: taking(1) }, { members, seconds: 60 })
    expect(members[0].share(60_000)).toBe(1)
  })
})

describe('warming up', () => {
  const downFor = (ms) => ({ a: (now) => (now < ms ? 'refuse' : 200), b: healthy })

  test('after a long outage a replica gets its share over 10 s', () => {
    const tally = run(downFor(15_000))
    const during = (from, to) => shares(tally, from, to)[0]
    expect(during(15_000, 17_000)).toBeLessThan(0.1)
    expect(during(20_000, 22_000)).toBeCloseTo(1 / 3, 1)
    expect(during(27_000, 30_000)).toBeCloseTo(1 / 2)
    expect(tally.lost).toBe(0)
  })

  test('after a blip it has it back as quickly', () => {
    expect(shares(run(downFor(300)), 1000, 2000)[0]).toBeCloseTo(1 / 2)
  })
})
