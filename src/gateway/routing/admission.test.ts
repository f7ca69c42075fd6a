import { mkdirSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { command } from '../../../test/support/admin.ts'
import { writeFiles } from '../../../test/support/files.ts'
import { ask, frozenGatewayTo, gatewayOf, gatewayTo, oneRoute, open } from '../../../test/support/gateway.ts'
import { serve } from '../../../test/support/http.ts'
import { until } from '../../../test/support/waiting.ts'
import { parseConfig } from '../../config/load.ts'
import { rateCounter } from './rate-counter.ts'

async function limitedBy(rateLimit) {
  const paths = []
  const server = await serve((request, response) => response.end(String(paths.push(request.url))))
  const gateway = await frozenGatewayTo(server, { route: { rateLimit } })
  const status = async (headers) => (await ask(gateway, '/', { headers })).status
  return { server, gateway, paths, status }
}

describe('rateLimit', () => {
  test('Retry-After is the first whole second at which a request is let in', async () => {
    const { gateway, status } = await limitedBy([
      { perSecond: 1, burst: 1 },
      { perSecond: 0.1, burst: 1, status: 503 },
    ])
    expect([await status(), await status()]).toEqual([200, 200])
    await gateway.clock.advance(500)
    expect(await ask(gateway)).toMatchObject({ status: 503, headers: { 'retry-after': '10' } })
    await gateway.clock.advance(9000)
    expect(await ask(gateway)).toMatchObject({ status: 503, headers: { 'retry-after': '1' } })
    await gateway.clock.advance(1000)
    expect(await status()).toBe(200)
  })

  test("the burst is a second's worth, and counts last through a reload", async () => {
    const { server, gateway, status } = await limitedBy({ perSecond: 3 })
    for (let count = 0; count < 4; count++) expect(await status()).toBe(200)
    await gateway.reload(parseConfig(oneRoute(server, { route: { rateLimit: { perSecond: 3 } } })))
    expect(await status()).toBe(429)
  })

  test('each key has its own count, and an empty one has none', async () => {
    const { status } = await limitedBy({ perSecond: 1, burst: 0, key: '$(header.x-key)' })
    const statuses = []
    for (const key of ['a', 'b', 'a', '', '']) statuses.push(await status({ 'x-key': key }))
    expect(statuses).toEqual([200, 200, 429, 200, 200])
  })

  test('a request is held back, unless its caller would not wait; one whose client leaves is not sent', async () => {
    const { gateway, paths } = await limitedBy({ perSecond: 1, burst: 5, delayAfter: 0 })
    // A refusal counts for nothing, and tells how many requests are ahead.
    const ahead = async () =>
      (await ask(gateway, '/', { headers: { 'request-timeout-ms': '1' } })).headers['retry-after']
    await ask(gateway, '/first')
    const left = open(gateway, '/left').end()
    await expect.poll(ahead, { timeout: 10_000 }).toBe('2')
    const held = ask(gateway, '/held', { method: 'POST', body: 'order' })
    await expect.poll(ahead, { timeout: 10_000 }).toBe('3')
    left.destroy()
    await until(() => expect(gateway.accesses.map(({ request }) => request.path)).toContain('/left'))
    await gateway.clock.advance(1999)
    expect(paths).toEqual(['/first'])
    await gateway.clock.advance(1)
    expect((await held).status).toBe(200)
    expect(paths).toEqual(['/first', '/held'])
  })

  test('old keys are forgotten, but not one that keeps coming', () => {
    const count = rateCounter({ now: () => 0 })
    const isRefused = (key) => {
      let refused = false
      count([{ group: 'g', key, maxKeys: 10, intervalMs: 1000, burstMs: 0, freeMs: 0 }], Infinity, ({ refusedBy }) => {
        refused = refusedBy === 0
      })
      return refused
    }
    expect([isRefused('once'), isRefused('again')]).toEqual([false, false])
    for (let index = 0; index < 20; index++) expect([isRefused(`${index}`), isRefused('again')]).toEqual([false, true])
    expect(isRefused('once')).toBe(false)
  })

  test('workers let in exactly what one process would', { timeout: 60_000 }, async () => {
    const route = { path: '/', respond: { status: 204 }, rateLimit: { perSecond: 0.001, burst: 49 } }
    const gateway = await command({ listen: 0, workers: 3, routes: [route] })
    const answers = await Promise.all(Array.from({ length: 200 }, () => ask(gateway)))
    const counted = (status) => answers.filter((answer) => answer.status === status).length
    expect([counted(204), counted(429)]).toEqual([50, 150])
  })
})

test('access goes by the address that a trusted proxy gives, and by no other', async () => {
  const routes = [{ path: '/', respond: { status: 204 }, access: [{ allow: '192.0.2.0/24' }, { deny: 'all' }] }]
  const status = async (settings, client) =>
    (await ask(await gatewayOf({ routes, ...settings }), '/', { headers: { 'x-forwarded-for': client } })).status
  expect(await status({}, '192.0.2.1')).toBe(403)
  expect(await status({ trustedProxies: ['127.0.0.1'] }, '192.0.2.1')).toBe(204)
  expect(await status({ trustedProxies: ['127.0.0.1'] }, '192.0.2.1, 198.51.100.1')).toBe(403)
})

test('acmeDirectory serves its tokens and nothing else', async () => {
  const files = {
    'tokens/good': 'yes',
    'tokens/a.txt': 'no',
    'tokens/sub/deep': 'no',
    'tokens/big': 'x'.repeat(4097),
    up: 'no',
  }
  const acmeDirectory = dirname(writeFiles(files))
  mkdirSync(join(acmeDirectory, 'empty'))
  const gateway = await gatewayOf({ routes: [{ path: '/', acmeDirectory }] })
  const get = (name) => ask(gateway, `/.well-known/acme-challenge/${name}`)
  expect(await get('good')).toMatchObject({ status: 200, text: 'yes' })
  for (const name of ['', 'a.txt', 'sub/deep', 'big', 'empty', '../up', '..%2Fup', '..%5Cup', 'x'.repeat(5000)]) {
    expect((await get(name)).status, name).toBe(404)
  }
  expect((await ask(gateway, '/good')).status).toBe(404)
})

test('without chunks, a body that breaks off does not pass for whole', async () => {
  let upstreamResponse = null
  const server = await serve((_, response) => {
    upstreamResponse = response
    response.write('part')
  })
  const outgoing = open(await gatewayTo(server, { route: { chunked: false } })).end()
  const response = await outgoing.response
  expect(response.headers['transfer-encoding']).toBeUndefined()
  await new Promise((resolve) => response.once('data', resolve).on('error', () => {}))
  const error = new Promise((resolve) => outgoing.on('error', resolve))
  upstreamResponse.destroy()
  expect(await error).toMatchObject({ code: 'ECONNRESET' })
})
