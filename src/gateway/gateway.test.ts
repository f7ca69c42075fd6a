import { once } from 'node:events'
import { Agent } from 'node:http'
import { describe, expect, onTestFinished, test } from 'vitest'
import { ask, dial, gatewayTo, oneRoute, open, read } from '../../test/support/gateway.ts'
import { faulty, serve } from '../../test/support/http.ts'
import { until } from '../../test/support/waiting.ts'
import { parseConfig } from '../config/load.ts'

const reload = (gateway, ...config) => gateway.reload(parseConfig(oneRoute(...config)))

function keepAlive() {
  const agent = new Agent({ keepAlive: true })
  onTestFinished(() => agent.destroy())
  return { agent }
}

test('it binds loopback unless told otherwise, and reports each request once', async () => {
  const server = await faulty({ script: [503] })
  const gateway = await gatewayTo(server, { route: { backoff: { baseMs: 1 } } })
  expect(gateway.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+$/)
  await ask(gateway)
  const access = {
    route: '/',
    upstream: 'app',
    replica: server.url,
    status: 200,
    bytes: 2,
    attempts: 2,
    complete: true,
  }
  await until(() => expect(gateway.accesses).toMatchObject([access]))
  expect(gateway.events).toMatchObject([{ type: 'call', name: 'app', attempts: 2, result: 'success' }])
})

describe('a reload', () => {
  test('moves new requests, and lets those in flight finish', async () => {
    const old = await serve()
    const gateway = await gatewayTo(old)
    const inFlight = ask(gateway)
    const [, response] = await once(old.server, 'request')
    await reload(gateway, await faulty({ body: 'new' }))
    expect((await ask(gateway)).text).toBe('new')
    response.end('old')
    expect((await inFlight).text).toBe('old')
    await until(() => expect(old.sockets.size).toBe(0))
  })

  test('keeps breakers and budget', async () => {
    const [bad, good] = [await faulty({ script: () => 503 }), await faulty()]
    const upstream = { breaker: { failures: 4, holdMs: 0, cooldownMs: 60_000 } }
    const gateway = await gatewayTo(bad, { upstream, route: { backoff: { baseMs: 1 } } })
    await ask(gateway)
    await reload(gateway, [bad, good], { upstream })
    expect(gateway.upstream()).toMatchObject({
      breaker: 'open',
      replicas: [{ breaker: 'open' }, { breaker: 'closed' }],
    })
    expect(gateway.upstream().budget).toBeLessThan(30)
  })

  test('that raises concurrency lets the queue go on', async () => {
    const server = await faulty({ script: ['hang'] })
    const gateway = await gatewayTo(server, { upstream: { concurrency: 1 } })
    open(gateway).end()
    await server.waitFor(1)
    const waiting = ask(gateway)
    await until(() => expect(gateway.upstream().waiting).toBe(1))
    await reload(gateway, server, { upstream: { concurrency: 2 } })
    expect((await waiting).status).toBe(200)
  })

  test('opens and closes listeners, and changes nothing if one cannot be opened', async () => {
    const [old, next] = [await faulty({ body: 'old' }), await faulty({ body: 'new' })]
    const gateway = await gatewayTo(old)
    const { url } = gateway
    await expect(reload(gateway, next, { listen: [0, 0, old.port] })).rejects.toThrow('EADDRINUSE')
    expect([gateway.urls, (await ask(gateway)).text]).toEqual([[url], 'old'])
    await reload(gateway, next, { listen: [0, 0] })
    expect([gateway.url, (await ask({ url: gateway.urls[1] })).text]).toEqual([url, 'new'])
    const idle = await dial({ url: gateway.urls[1] })
    await reload(gateway, next)
    await idle.closed
    expect(gateway.urls).toEqual([url])
  })

  test('in a rolling restart fails no GET and repeats no POST', async () => {
    const servers = [await faulty({ record: 1e6 }), await faulty({ record: 1e6 }), await faulty({ record: 1e6 })]
    const gateway = await gatewayTo(servers)
    const options = keepAlive()
    const gets = []
    let sent = 0
    let running = true
    const users = Array.from({ length: 4 }, async () => {
      while (running) {
        gets.push((await ask(gateway, '/', options)).status)
        await ask(gateway, '/', { ...options, method: 'POST', body: String(sent++) })
      }
    })
    for (const server of servers) {
      await server.waitFor(server.requests.length + 10)
      await server.play({ kind: 'restart' })
      const before = sent
      await reload(gateway, servers)
      await until(() => expect(sent).toBeGreaterThan(before + 20))
      await server.play()
      await server.waitFor(server.requests.length + 10)
    }
    running = false
    await Promise.all(users)
    expect(new Set(gets)).toEqual(new Set([200]))
    const posts = servers.flatMap(({ requests }) => requests.filter(({ method }) => method === 'POST'))
    expect(new Set(posts.map(({ body }) => `${body}`)).size).toBe(posts.length)
    expect(posts.length).toBeGreaterThanOrEqual(sent - 3 * users.length)
  })
})

describe('a drain', () => {
  test('finishes what is in flight, and closes each connection as it falls idle', async () => {
    const held = []
    const gateway = await gatewayTo(await serve((_, response) => held.push(response)))
    const options = keepAlive()
    const begun = open(gateway, '/', options).end()
    await until(() => held[0].write('first'))
    await begun.response
    const waiting = ask(gateway, '/', options)
    const silent = await dial(gateway)
    await until(() => expect([held.length, gateway.snapshot().connections]).toEqual([2, 3]))
    const closed = gateway.close(120_000)
    await silent.closed
    for (const response of held) response.end(' done')
    expect((await read(await begun.response)).text).toBe('first done')
    expect(await waiting).toMatchObject({ text: ' done', headers: { connection: 'close' } })
    await closed
  })

  test('delivers the end of a response to a client that is slow to read it', async () => {
    const body = Buffer.alloc(24 << 20)
    const gateway = await gatewayTo(await serve((_, response) => response.end(body)))
    const response = await open(gateway, '/', keepAlive()).end().response
    const closed = gateway.close(120_000)
    let bytes = 0
    for await (const chunk of response) {
      bytes += chunk.length
      await new Promise((resolve) => setTimeout(resolve, 1))
    }
    expect(bytes).toBe(body.length)
    await closed
  })

  test('cuts what is left at drainMs', async () => {
    const server = await faulty({ script: ['hang'] })
    const gateway = await gatewayTo(server, { limits: { drainMs: 50 }, route: { deadlineMs: Infinity } })
    const request = open(gateway).end()
    await server.waitFor(1)
    await gateway.close()
    await expect(request.response).rejects.toMatchObject({ code: 'ECONNRESET' })
  })
})
