import { expect, test } from 'vitest'
import { drive } from '../../test/support/replicas.ts'
import { seededRandom } from '../lab/random.ts'
import { Replica } from './replica.ts'

const healthy = () => 200

test('traffic follows the weights, and a backup gets none', () => {
  const members = [new Replica('a', 3), new Replica('b', 1), new Replica('c', 1, true)]
  const { sent } = drive({ a: healthy, b: healthy, c: healthy }, { members })
  expect(Object.values(sent).map(({ length }) => length)).toEqual([750, 250, 0])
})

test('a backup serves while the others are down, and they take over again', () => {
  const members = [new Replica('a'), new Replica('backup', 1, true)]
  const { sent, lost } = drive({ a: (now) => (now < 3000 ? 'refuse' : 200), backup: healthy }, { members })
  expect(lost).toBe(0)
  expect(sent.backup.at(-1)).toBeLessThan(4000)
})

test.each([1, 1000])('beside one that always fails, every read succeeds at no cost (%i a second)', (rate) => {
  const { lost, dependency } = drive({ bad: () => 503, good: healthy }, { rate, budget: { ratio: 0, reserve: 0 } })
  expect([lost, dependency.breaker.isOpen]).toEqual([0, false])
})

test.each([503, 500])('one that answers %i loses its writes within a few, and none is resent', (status) => {
  const { sent, lost } = drive({ bad: () => status, good: healthy }, { safety: 'unsafe', seconds: 30 })
  expect(sent.bad.length + sent.good.length).toBe(3000)
  expect(lost).toBeLessThan(12)
})

test('one that hangs loses under 1% of the traffic, and none with an attempt timeout', () => {
  const servers = { hung: (now) => (now < 1000 ? 200 : 'hang'), good: healthy }
  expect(drive(servers, { rate: 200, seconds: 30 }).lost).toBeLessThan(20)
  expect(drive(servers, { rate: 200, seconds: 30, attemptTimeoutMs: 500 }).lost).toBe(0)
})

test('one long request does not take a replica out of service', () => {
  const { sent } = drive({ a: (_, nth) => (nth === 3 ? 'hang' : 200), b: healthy }, { rate: 2, seconds: 14 })
  expect(sent.a.length).toBeGreaterThan(7)
})

test('when all fail for 300 ms nothing is lost, and for 6 s little is sent', () => {
  const down = (ms) => (now) => (now >= 1000 && now < 1000 + ms ? 503 : 200)
  expect(drive({ a: down(300), b: down(300) }).lost).toBe(0)
  const { sent } = drive({ a: down(6000), b: down(6000) })
  const during = Object.values(sent).map((times) => times.filter((at) => at >= 1000 && at < 7000).length)
  expect(during[0] + during[1]).toBeLessThan(0.15 * 600)
  expect(Math.abs(during[0] - during[1])).toBeLessThan(10)
})

test.each([
  [2, 'refuse', 1000],
  [8, 'refuse', 1000],
  [2, 503, 300],
  [8, 503, 300],
])('a lone call outlasts all %i replicas answering %s for %i ms', (count, fault, ms) => {
  const servers = Object.fromEntries(Array.from({ length: count }, (_, n) => [n, (now) => (now < ms ? fault : 200)]))
  const lose = (_, seed) => drive(servers, { rate: 1, seconds: 1, random: seededRandom(seed) }).lost
  expect(Array.from({ length: 2000 }, lose).filter(Boolean).length).toBeLessThan(0.02 * 2000)
})

test('a request that every replica refuses to serve reaches no more of them than `attempts`', () => {
  const servers = Object.fromEntries(Array.from({ length: 50 }, (_, n) => [n, () => 503]))
  expect(Object.values(drive(servers, { rate: 1, seconds: 1 }).sent).flat()).toHaveLength(5)
})
