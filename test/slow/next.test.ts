// The route handlers in next-app/, built by `next build` from the built package, and served by `next start`.
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, symlinkSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { beforeAll, expect, test } from 'vitest'
import { createFetch } from '../../src/index.ts'
import { launch, onFreePort, scratchFolder } from '../support/programs.ts'
import { latch, until } from '../support/waiting.ts'

const root = join(import.meta.dirname, '../..')
const THREE = { attempts: 3, backoff: { baseMs: 1 }, deadlineMs: 40_000 }

const received = []
const sentTo = (path) => received.filter(({ url }) => url === path)
const held = latch()
const leaf = createServer(async (req, res) => {
  received.push(req)
  if (req.url === '/held') await held
  res.writeHead(req.url.startsWith('/dead') ? 503 : 200).end('ok')
})
let url: string

beforeAll(async () => {
  const cwd = scratchFolder('next')
  cpSync(join(import.meta.dirname, 'next-app'), cwd, { recursive: true })
  writeFileSync(join(cwd, 'package.json'), '{ "type": "module" }')
  for (const file of ['package.json', 'dist']) {
    cpSync(join(root, file), join(cwd, 'node_modules/stormless', file), { recursive: true })
  }
  for (const name of ['next', 'react', 'react-dom']) {
    symlinkSync(join(root, 'node_modules', name), join(cwd, 'node_modules', name))
  }
  await once(leaf.listen(0, '127.0.0.1'), 'listening')
  const LEAF = `http://127.0.0.1:${leaf.address().port}`
  const options = { cwd, env: { ...process.env, NODE_ENV: 'production', NEXT_TELEMETRY_DISABLED: '1', LEAF } }
  const next = 'node_modules/next/dist/bin/next'
  await promisify(execFile)(process.execPath, [next, 'build'], options)
  url = await onFreePort(async (port) => {
    await launch(process.execPath, [next, 'start', '-H', '127.0.0.1', '-p', `${port}`], /Ready/, options)
    return `http://127.0.0.1:${port}`
  })
  return () => leaf.close().closeAllConnections()
})

const post = (route, key, path, { user = 'ann', send = fetch, ...init } = {}) =>
  send(url + route, {
    method: 'POST',
    headers: { 'idempotency-key': key, cookie: `user=${user}` },
    body: JSON.stringify({ path }),
    redirect: 'manual',
    ...init,
  })

test("the edge's deadline reaches the leaf, and a handler gets its params", async () => {
  expect(await (await createFetch(THREE)(`${url}/orders/7`)).json()).toEqual({ id: '7', leaf: 'ok' })
  const leftMs = Number(sentTo('/7')[0].headers['request-timeout-ms'])
  expect(leftMs).toBeGreaterThan(0)
  expect(leftMs).toBeLessThanOrEqual(40_000)
  expect((await fetch(`${url}/orders/8`, { headers: { 'request-timeout-ms': '0' } })).status).toBe(504)
  expect(sentTo('/8')).toEqual([])
})

test.each([
  ['nearest', 'GET', 3],
  ['here', 'GET', 3],
  ['nearest', 'POST', 1],
  ['here', 'POST', 1],
])('at layer %s, a dead leaf gets a %s %i times', async (layer, method, times) => {
  const id = `dead-${layer}-${method}`
  const response = await createFetch({ ...THREE, layer })(`${url}/orders/${id}?method=${method}`)
  expect([response.status >= 500, sentTo(`/${id}`).length]).toEqual([true, times])
})

test('a keyed write runs once for each user, and its replay has no cookie', async () => {
  const [first, second] = [await post('/charges', 'a', '/pay'), await post('/charges', 'a', '/pay')]
  expect([first.status, first.headers.has('set-cookie')]).toEqual([201, true])
  expect([second.status, second.headers.has('set-cookie')]).toEqual([201, false])
  expect(await second.json()).toEqual({ ...(await first.json()), key: 'a' })
  expect((await post('/charges', 'a', '/other')).status).toBe(422)
  expect(sentTo('/pay')).toHaveLength(1)
  await post('/charges', 'a', '/pay', { user: 'bob' })
  expect(sentTo('/pay')).toHaveLength(2)
})

test('a keyed write whose client leaves runs to its end, and the retry gets its answer', async () => {
  const leaving = new AbortController()
  post('/charges', 'b', '/held', { signal: leaving.signal }).catch(() => {})
  await until(() => expect(sentTo('/held')).toHaveLength(1))
  leaving.abort()
  expect((await post('/charges', 'b', '/held')).status).toBe(409)
  held.open()
  expect((await post('/charges', 'b', '/held', { send: createFetch(THREE) })).status).toBe(201)
  expect(sentTo('/held')).toHaveLength(1)
})

test('redirect() and notFound() work under the guard, and replay under a key', async () => {
  expect((await fetch(`${url}/orders/missing`)).status).toBe(404)
  const seen = async (key, path) => {
    const { status, headers } = await post('/checkout', key, path)
    return [status, headers.get('location'), headers.get('idempotent-replayed')]
  }
  const first = await seen('c', '/')
  expect(first).toEqual([307, expect.stringMatching(/^\/thanks;[\w-]+$/), null])
  expect(await seen('c', '/')).toEqual([307, first[1], 'true'])
  expect([await seen('d'), await seen('d')]).toEqual([
    [404, null, null],
    [404, null, 'true'],
  ])
})

test('a static route stays static', async () => {
  const read = async () => (await fetch(`${url}/cached`)).text()
  const first = await read()
  expect([first.length, await read()]).toEqual([36, first])
})
