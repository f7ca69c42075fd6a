import { once } from 'node:events'
import { request } from 'node:http'
import { getRequestListener } from '@hono/node-server'
import { Hono } from 'hono'
import { Hono as Hono4 } from 'hono4'
import { expect, test } from 'vitest'
import { faulty, serve } from '../../../test/support/http.ts'
import { latch } from '../../../test/support/waiting.ts'
import { guard, requestSignal } from '../../hono.ts'
import { timeLeft } from '../../index.ts'
import { VirtualClock } from '../../testing.ts'

test('works on a plain Request, as on Bun and Deno', async () => {
  const app = new Hono().use(guard({ clock: new VirtualClock() })).get('/', (c) => c.text(`${timeLeft()}`))
  expect(await (await app.request('/', { headers: { 'Request-Timeout-Ms': '300' } })).text()).toBe('300')
})

test('adds to a fetched response, whose own headers are read-only', async () => {
  const below = await faulty({ script: [503] })
  const app = new Hono().use(guard({ budget: { ratio: 0, reserve: 0 } })).get('/', () => fetch(below.url))
  const response = await app.request('/')
  expect([await response.text(), response.headers.get('x-should-retry')]).toEqual(['error 503', 'false'])
})

test('frees the slot when a handler throws something that Hono 4 does not catch, or returns nothing', async () => {
  const middleware = guard({ concurrency: 1 })
  const app = new Hono4().use(middleware).onError((error, c) => c.text(error.message, 500))
  app.get('/string', () => Promise.reject('not an Error')).get('/nothing', (() => {}) as never)
  await expect(app.request('/string')).rejects.toBe('not an Error')
  expect(await (await app.request('/nothing')).text()).toMatch('not finalized')
  expect(middleware.snapshot().active).toBe(0)
})

test('a signal first read after the client has left is aborted', async () => {
  const aborted = latch<boolean>()
  const app = new Hono().use(guard()).get('/', async (c) => {
    await once(c.env.outgoing, 'close')
    aborted.open(requestSignal().aborted)
    return c.text('late')
  })
  const { url, server } = await serve(getRequestListener(app.fetch, { overrideGlobalObjects: false }))
  const outgoing = request(url).on('error', () => {})
  outgoing.end()
  await once(server, 'request')
  outgoing.destroy()
  expect(await aborted).toBe(true)
})
