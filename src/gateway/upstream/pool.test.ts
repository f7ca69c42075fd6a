import { expect, test } from 'vitest'
import { VirtualClock } from '../../lab/virtual-clock.ts'
import { Pool } from './pool.ts'

function setUp(keepAliveMs = 4000) {
  const clock = new VirtualClock()
  const pool = new Pool({ keepAliveMs }, clock)
  const put = (announced, answered = 1) => {
    const connection = { answered, destroyed: false, destroy: () => (connection.destroyed = true) }
    pool.put(connection, announced)
    return connection
  }
  /** Whether a request gets a connection that has been idle for `ms`. */
  const reuses = async (ms, announced, repeatable = false) => {
    const connection = put(announced)
    await clock.advance(ms)
    return pool.take(repeatable) === connection
  }
  const serverCloses = async (ms, announced) => {
    const connection = put(announced)
    await clock.advance(ms)
    pool.drop(connection)
  }
  return { clock, pool, put, reuses, serverCloses }
}

test.each([
  ['', 499, true],
  ['', 500, false],
  ['timeout=5, max=100', 2499, true],
  ['timeout=5, max=100', 2500, false],
  ['timeout=0', 0, false],
  ['timeout=75', 3900, true],
  ['timeout=75', 4000, false],
])('after Keep-Alive: %j, a connection idle for %i ms is reused: %s', async (announced, ms, reused) => {
  expect(await setUp().reuses(ms, announced)).toBe(reused)
})

test.each(['', 'timeout=60'])('a server that closes at 2 s is trusted for 1 s, whatever it says (%j)', async (says) => {
  const { reuses, serverCloses } = setUp()
  await serverCloses(2000, says)
  expect([await reuses(999, says), await reuses(1000, says)]).toEqual([true, false])
})

test('a write never finds out whether a silent server takes a second request; a read may', async () => {
  const { put, pool, reuses } = setUp()
  expect([await reuses(0), await reuses(0, undefined, true)]).toEqual([false, true])
  const twice = put(undefined, 2)
  expect(pool.take(false)).toBe(twice)
})

test('a silent server that leaves a connection open is trusted with writes', async () => {
  const { reuses } = setUp()
  expect([await reuses(3900), await reuses(200), await reuses(1900)]).toEqual([false, true, true])
})

test('a server that closes after each answer gets no second request, even if once it was slow to close', async () => {
  const { reuses, serverCloses } = setUp()
  await serverCloses(3)
  expect(await reuses(0, undefined, true)).toBe(false)
  await serverCloses(2000)
  expect(await reuses(0)).toBe(false)
})

test('after a restart closes its connections early, a server soon regains its trust', async () => {
  const { reuses, serverCloses } = setUp()
  await serverCloses(1, '')
  expect([await reuses(0, ''), await reuses(500, ''), await reuses(0, '')]).toEqual([false, false, true])
})

test('connections that cannot be reused do not pile up, and none outlives keepAliveMs for long', async () => {
  const { clock, put } = setUp()
  const connections = Array.from({ length: 100 }, () => put())
  const open = () => connections.filter(({ destroyed }) => !destroyed).length
  expect(open()).toBe(32)
  await clock.advance(4250)
  expect([open(), setUp(0).put('timeout=60').destroyed]).toEqual([0, true])
})
