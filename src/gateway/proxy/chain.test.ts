import { describe, expect, test } from 'vitest'
import { ask, frozenGatewayTo, gatewayTo, open } from '../../../test/support/gateway.ts'
import { faulty, serve } from '../../../test/support/http.ts'
import { until } from '../../../test/support/waiting.ts'

const THRICE = { attempts: 3, backoff: { baseMs: 1, capMs: 1 } }
const TRUSTING = { trustedProxies: ['127.0.0.0/8'] }

describe('as one hop of a chain', () => {
  test.each([
    ['nearest', 'nearest', 3, 'false'],
    ['here', 'nearest', 3, 'false'],
    ['every', 'every', 9, undefined],
  ])('layer %s above layer %s sends a dead service %i requests', async (outer, inner, requests, advice) => {
    const leaf = await faulty({ script: () => 503 })
    const below = await gatewayTo(leaf, { route: { ...THRICE, layer: inner }, ...TRUSTING })
    const answer = await ask(await gatewayTo(below, { route: { ...THRICE, layer: outer } }))
    expect([answer.status, leaf.received, answer.headers['x-should-retry']]).toEqual([503, requests, advice])
  })

  test('Request-Retry is obeyed and passed on only from a trusted proxy', async () => {
    const headers = { 'request-retry': 'none', 'request-attempt': '7' }
    const leaf = await faulty({ script: () => 503 })
    const trusted = await ask(await gatewayTo(leaf, { route: THRICE, ...TRUSTING }), '/', { headers })
    expect(trusted.headers['x-should-retry']).toBeUndefined()
    expect(leaf.requests.map((request) => request.headers['request-retry'])).toEqual(['none'])

    await ask(await gatewayTo(leaf, { route: THRICE }), '/', { headers })
    const sent = leaf.requests.slice(1).map(({ headers }) => [headers['request-retry'], headers['request-attempt']])
    expect(sent).toEqual([undefined, '2', '3'].map((attempt) => [undefined, attempt]))
  })

  test('a keyed write is left to the layer above that can repeat it', async () => {
    const leaf = await faulty({ script: () => 503 })
    const gateway = await gatewayTo(leaf, { route: { ...THRICE, idempotency: 'upstream' }, ...TRUSTING })
    const headers = { 'request-retry': 'none', 'idempotency-key': 'k' }
    const answer = await ask(gateway, '/', { method: 'POST', headers })
    expect([answer.headers['x-should-retry'], leaf.received]).toEqual([undefined, 1])
  })

  test.each([
    [{ 'request-timeout-ms': '9000' }, 9000],
    [{ 'grpc-timeout': '9S' }, 9000],
    [{ 'request-timeout-ms': '99999999' }, 15_000],
    [{ 'request-timeout-ms': 'soon' }, 15_000],
  ])('%j leaves the upstream at most %i ms', async (headers, most) => {
    const server = await faulty()
    await ask(await gatewayTo(server), '/', { headers })
    const received = server.requests[0].headers
    expect(Number(received['request-timeout-ms'])).toBeLessThanOrEqual(most)
    expect(Number(received['request-timeout-ms'])).toBeGreaterThan(most - 6000)
    expect(received['grpc-timeout']).toBe(headers['grpc-timeout'] && `${received['request-timeout-ms']}m`)
  })

  test('callers with no time get 504, and open no breaker', async () => {
    const server = await faulty({ script: () => 'hang' })
    const gateway = await gatewayTo(server, { upstream: { breaker: { failures: 2 } } })
    expect((await ask(gateway, '/', { headers: { 'request-timeout-ms': '0' } })).status).toBe(504)
    expect(server.received).toBe(0)
    for (let count = 0; count < 5; count++) {
      expect((await ask(gateway, '/', { headers: { 'request-timeout-ms': '10' } })).status).toBe(504)
    }
    expect(gateway.upstream().breaker).toBe('closed')
  })
})

describe('concurrency', () => {
  async function limited(route = {}) {
    const held = []
    const server = await serve((_, response) => held.push(response))
    return { held, server, gateway: await frozenGatewayTo(server, { upstream: { concurrency: 1 }, route }) }
  }

  test.each([
    ['leaves', {}, (request) => request.destroy()],
    ['runs out of time', { 'request-timeout-ms': '500' }, (_, { clock }) => clock.advance(500)],
  ])('a client that %s keeps its slot until the upstream has answered', async (_, headers, leave) => {
    const { held, gateway } = await limited()
    const first = open(gateway, '/', { headers }).end()
    await until(() => expect(held).toHaveLength(1))
    await leave(first, gateway)
    await until(() => expect(gateway.accesses).toHaveLength(1))
    const second = ask(gateway)
    await until(() => expect(gateway.upstream()).toMatchObject({ active: 1, waiting: 1 }))
    held[0].end()
    await until(() => held[1].end('second'))
    expect((await second).text).toBe('second')
    expect(gateway.upstream().active).toBe(0)
  })

  test('the slot of a client that left comes back at the deadline if the upstream never answers', async () => {
    const { held, server, gateway } = await limited({ deadlineMs: 700 })
    const request = open(gateway).end()
    await until(() => expect(held).toHaveLength(1))
    request.destroy()
    await until(() => expect(gateway.accesses).toHaveLength(1))
    await gateway.clock.advance(699)
    expect(gateway.upstream().active).toBe(1)
    await gateway.clock.advance(1)
    await until(() => expect([gateway.upstream().active, server.sockets.size]).toEqual([0, 0]))
  })

  test('a response that streams on holds no slot', async () => {
    const { held, gateway } = await limited()
    const request = open(gateway).end()
    await until(() => held[0].write('event'))
    await request.response
    expect(gateway.upstream().active).toBe(0)
  })

  test('a request that finds no slot in time is shed, and one whose client left is never sent', async () => {
    const { held, gateway } = await limited()
    open(gateway).end()
    await until(() => expect(held).toHaveLength(1))
    const queued = ask(gateway, '/', { headers: { 'request-timeout-ms': '300' } })
    await until(() => expect(gateway.upstream().waiting).toBe(1))
    await gateway.clock.advance(299)
    const shed = await queued
    expect([shed.status, shed.headers.overloaded, shed.headers['retry-after']]).toEqual([503, 'true', '1'])
    const leaving = open(gateway).end()
    await until(() => expect(gateway.upstream().waiting).toBe(1))
    leaving.destroy()
    await until(() => expect(gateway.upstream().waiting).toBe(0))
    expect(held).toHaveLength(1)
  })

  test('without a limit, a client that leaves closes the upstream request', async () => {
    const server = await serve(() => {})
    const request = open(await gatewayTo(server, { route: { deadlineMs: Infinity } })).end()
    await until(() => expect(server.sockets.size).toBe(1))
    request.destroy()
    await until(() => expect(server.sockets.size).toBe(0))
  })
})
