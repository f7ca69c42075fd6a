import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import { ask, frozenGatewayTo, gatewayTo, oneRoute } from '../../../test/support/gateway.ts'
import { closedServer, serve } from '../../../test/support/http.ts'
import { until } from '../../../test/support/waiting.ts'
import { parseConfig } from '../../config/load.ts'

const CHECKED = { upstream: { health: { path: '/ready?deep=1' } } }

/** It answers checks with `ready`, unless that is `hang`, and other requests with `status`. */
async function replica(ready: number | string = 200, status = 200) {
  const state = { ready, status, checks: [], served: 0 }
  const server = await serve((request, response) => {
    const isCheck = request.url === CHECKED.upstream.health.path
    if (isCheck) state.checks.push(request)
    else state.served++
    if (!isCheck || state.ready !== 'hang') response.writeHead(isCheck ? state.ready : state.status).end()
  })
  return Object.assign(state, { url: server.url, server: server.server })
}

const states = (gateway) => gateway.upstream().replicas.map(({ breaker }) => breaker)
const changes = (gateway) => gateway.events.filter(({ type }) => type === 'breaker').map(({ state }) => state)

/** How many of `count` requests each replica gets. */
async function spread(gateway, replicas, count, options = {}) {
  for (const each of replicas) each.served = 0
  for (let sent = 0; sent < count; sent++) await ask(gateway, '/', options)
  return replicas.map(({ served }) => served)
}

/** Moves time on in small steps until the replicas are in these states. */
const untilStates = (gateway, expected) =>
  until(async () => {
    await gateway.clock.advance(50)
    expect(states(gateway)).toEqual(expected)
  })

describe('health checks', () => {
  test.each([
    [204, [3, 3]],
    [302, [3, 3]],
    [404, [0, 6]],
    [503, [0, 6]],
  ])('a replica whose check gives %i is judged before the first request', async (status, expected) => {
    const replicas = [await replica(status), await replica()]
    const gateway = await frozenGatewayTo(replicas, CHECKED)
    expect(await spread(gateway, replicas, 6)).toEqual(expected)
    expect(replicas[0].checks[0].headers).toMatchObject({ host: new URL(replicas[0].url).host, connection: 'close' })
  })

  test.each([503, 'hang'])('one that stops being ready (%s) gets nothing, and later warms up', async (fault) => {
    const replicas = [await replica(), await replica()]
    const gateway = await frozenGatewayTo(replicas, CHECKED)
    replicas[0].ready = fault
    await untilStates(gateway, ['open', 'closed'])
    expect(await spread(gateway, replicas, 10)).toEqual([0, 10])
    replicas[0].ready = 200
    await untilStates(gateway, ['closed', 'closed'])
    expect((await spread(gateway, replicas, 10))[0]).toBeLessThan(3)
    await gateway.reload(parseConfig(oneRoute(replicas)))
    await gateway.clock.advance(10_000)
    expect(await spread(gateway, replicas, 10)).toEqual([5, 5])
    expect(changes(gateway)).toEqual(['open', 'closed'])
  })

  test('one that is not ready takes no failover either', async () => {
    const replicas = [await replica(503), await replica(200, 502)]
    const gateway = await gatewayTo(replicas, { ...CHECKED, route: { backoff: { baseMs: 1, capMs: 1 } } })
    expect(await spread(gateway, replicas, 1)).toEqual([0, 5])
  })

  test('when all fail their check, all get traffic', async () => {
    const replicas = [await replica(404), await replica(404)]
    const gateway = await frozenGatewayTo(replicas, CHECKED)
    expect(await spread(gateway, replicas, 6)).toEqual([3, 3])
  })

  test('a backup that is ready serves before a replica that is not', async () => {
    const replicas = [await replica(503), await replica()]
    const servers = [replicas[0].url, { url: replicas[1].url, backup: true }]
    const gateway = await frozenGatewayTo([], { upstream: { ...CHECKED.upstream, servers } })
    expect(await spread(gateway, replicas, 4)).toEqual([0, 4])
  })

  test('one that refuses a connection is out at once, without waiting for its check', async () => {
    const replicas = [await replica(), await replica()]
    const gateway = await frozenGatewayTo(replicas, CHECKED)
    replicas[0].server.close()
    expect((await ask(gateway, '/', { method: 'POST' })).status).toBe(200)
    expect(states(gateway)).toEqual(['open', 'closed'])
  })

  test('passing its check does not save one that fails its requests', async () => {
    const replicas = [await replica(200, 500), await replica()]
    const gateway = await frozenGatewayTo(replicas, CHECKED)
    await spread(gateway, replicas, 6)
    // A reload settles once its checks have been answered.
    await gateway.reload(parseConfig(oneRoute(replicas, CHECKED)))
    expect([replicas[0].checks.length, states(gateway)]).toEqual([2, ['open', 'closed']])
  })

  test('a reload can turn them on and off, and they end with the gateway', async () => {
    const replicas = [await replica(503), await replica()]
    const gateway = await gatewayTo(replicas)
    const often = parseConfig(
      oneRoute(replicas, { upstream: { health: { ...CHECKED.upstream.health, intervalMs: 10 } } }),
    )
    await gateway.reload(often)
    expect(states(gateway)).toEqual(['open', 'closed'])
    await gateway.reload(parseConfig(oneRoute(replicas)))
    expect(states(gateway)).toEqual(['closed', 'closed'])
    await gateway.reload(often)
    await until(() => expect(replicas[1].checks.length).toBeGreaterThan(5))
    await gateway.close(0)
    const { length } = replicas[1].checks
    await sleep(100)
    // One may have been on its way.
    expect(replicas[1].checks.length).toBeLessThanOrEqual(length + 1)
  })

  test.each([
    [{ path: 'ready' }, /health\.path.*must start with \//],
    [{ path: '/a b\r\nx: y' }, /health\.path.*percent-encoded/],
    [{ path: '/', intervalMs: 0 }, /health\.intervalMs.*from 10/],
    [{}, /path/],
  ])('%j is refused', (health, message) => {
    expect(() => parseConfig(oneRoute('http://127.0.0.1:1', { upstream: { health } }))).toThrow(message)
  })
})

test('a server added by a reload gets its share over 10 s', async () => {
  const replicas = [await replica(), await replica()]
  const gateway = await frozenGatewayTo(replicas[0])
  await ask(gateway)
  await gateway.reload(parseConfig(oneRoute(replicas)))
  expect(await spread(gateway, replicas, 12)).toEqual([12, 0])
  await gateway.clock.advance(5000)
  expect(await spread(gateway, replicas, 12)).toEqual([8, 4])
  await gateway.clock.advance(5000)
  expect(await spread(gateway, replicas, 12)).toEqual([6, 6])
})

describe('an ejected replica that gets no requests', () => {
  test.each([
    ['by connecting', {}],
    ['by its health check', CHECKED.upstream],
  ])('is tested again %s, a backup too', async (_, upstream) => {
    const replicas = [await replica(200, 500), await replica(200, 500)]
    const servers = [replicas[0].url, { url: replicas[1].url, backup: true }]
    const gateway = await frozenGatewayTo([], { upstream: { ...upstream, servers } })
    await spread(gateway, replicas, 6)
    expect(states(gateway)).toEqual(['open', 'open'])
    await gateway.clock.advance(14_000)
    await untilStates(gateway, ['closed', 'closed'])
    expect(replicas.map(({ served }) => served)).toEqual([3, 3])
  })

  test('stays out while it refuses connections', async () => {
    const replicas = [await replica(200, 500), await replica()]
    const gateway = await frozenGatewayTo([await closedServer(), ...replicas])
    await spread(gateway, replicas, 15)
    expect(states(gateway)).toEqual(['open', 'open', 'closed'])
    await gateway.clock.advance(14_000)
    await untilStates(gateway, ['open', 'closed', 'closed'])
  })
})
