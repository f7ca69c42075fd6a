import { once } from 'node:events'
import { request, ServerResponse } from 'node:http'
import { PassThrough, Readable } from 'node:stream'
import compression from 'compression'
import express from 'express'
import { expect, onTestFinished, test, vi } from 'vitest'
import { serve } from '../../../test/support/http.ts'
import { latch } from '../../../test/support/waiting.ts'
import { MAX_TIMER_MS } from '../../base/clock.ts'
import { timeLeft, withDeadline } from '../../index.ts'
import { guard, idempotency } from '../../node.ts'
import { memoryStore } from '../../stores.ts'
import { VirtualClock } from '../../testing.ts'

const EMPTY_BUDGET = { budget: { ratio: 0, reserve: 0 } }

async function guarded(options, handler) {
  const middleware = guard({ clock: new VirtualClock(), ...options })
  const server = await serve((req, res) => middleware(req, res, () => handler(req, res)))
  return { ...server, snapshot: middleware.snapshot }
}

test.each([
  ['an object', [{ 'Set-Cookie': ['a=1', 'b=2'] }], 'Service Unavailable'],
  ['a reason and a flat list', ['Later', ['Set-Cookie', 'a=1', 'Set-Cookie', 'b=2']], 'Later'],
  ['no reason, then an object', [undefined, { 'Set-Cookie': ['a=1', 'b=2'] }], 'Service Unavailable'],
])('keeps what writeHead is given as %s', async (_name, args, reason) => {
  const { url } = await guarded(EMPTY_BUDGET, (_req, res) => res.writeHead(503, ...args).end())
  const { statusText, headers } = await fetch(url)
  expect([statusText, headers.getSetCookie(), headers.get('x-should-retry')]).toEqual([reason, ['a=1', 'b=2'], 'false'])
})

test('prints a thrown error and answers 500, or breaks a response that has begun', async () => {
  const printed = vi.spyOn(console, 'error').mockImplementation(() => {})
  onTestFinished(printed.mockRestore)
  const { url, snapshot } = await guarded({ concurrency: 1 }, (req, res) => {
    if (req.url === '/begun') res.writeHead(200)
    throw new Error('A bug')
  })
  expect((await fetch(url)).status).toBe(500)
  await expect(fetch(`${url}/begun`)).rejects.toThrow()
  expect([printed.mock.calls.length, snapshot().active]).toEqual([2, 0])
})

test.each([
  ['ends', {}, (res) => res.end('late')],
  ['pipes into', { concurrency: 1 }, (res) => Readable.from(['late']).pipe(res)],
])('a handler that %s a response whose client has left is done with the request', async (_name, options, answer) => {
  const left = latch<number>()
  const { url, server, snapshot } = await guarded({ deadlineMs: 100, ...options }, async (_req, res) => {
    await once(res, 'close')
    answer(res)
    left.open(timeLeft())
  })
  const outgoing = request(url).on('error', () => {})
  outgoing.end()
  await once(server, 'request')
  outgoing.destroy()
  expect([await left, snapshot().active]).toEqual([MAX_TIMER_MS, 0])
})

test('a slot is freed soon after the client leaves a piped stream that has not begun', async () => {
  const clock = new VirtualClock()
  const { url, server, snapshot } = await guarded({ concurrency: 1, clock }, (_req, res) => new PassThrough().pipe(res))
  const outgoing = request(url).on('error', () => {})
  outgoing.end()
  const [, res] = await once(server, 'request')
  outgoing.destroy()
  await once(res, 'close')
  expect(snapshot().active).toBe(1)
  await clock.advance(1000)
  expect(snapshot().active).toBe(0)
})

test('a WebSocket that is routed like a request keeps no slot and no deadline', async () => {
  const { url, server, snapshot } = await guarded({ concurrency: 1, deadlineMs: 100 }, (req) =>
    req.socket.end(`HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nLeft: ${timeLeft()}\r\n\r\n`),
  )
  server.on('upgrade', (req) => server.emit('request', req, new ServerResponse(req)))
  const outgoing = request(url, { headers: { connection: 'Upgrade', upgrade: 'websocket' } }).end()
  const [{ headers }, socket] = await once(outgoing, 'upgrade')
  socket.destroy()
  expect([headers.left, snapshot().active]).toEqual([`${MAX_TIMER_MS}`, 0])
})

test('a request inherits nothing from the context that the server was started in', async () => {
  const { url } = await withDeadline(0, () => guarded({}, (_req, res) => res.end(`${timeLeft()}`)))
  expect(await (await fetch(url)).text()).toBe(`${MAX_TIMER_MS}`)
})

test.each(['before', 'after'])('works in a sub-application, with compression mounted %s it', async (order) => {
  const middleware = guard({ ...EMPTY_BUDGET, concurrency: 1 })
  const stack = [compression({ threshold: 0 }), middleware]
  const inner = express().get('/x', middleware, (req, res) => res.status(503).send(req.url))
  const { url } = await serve(
    express()
      .use(order === 'before' ? stack : stack.reverse())
      .use('/inner', inner),
  )
  const response = await fetch(`${url}/inner/x?y`)
  expect(Object.fromEntries(response.headers)).toMatchObject({ 'content-encoding': 'gzip', 'x-should-retry': 'false' })
  expect([await response.text(), middleware.snapshot().active]).toEqual(['/x?y', 0])
})

test('answers 500 to a rejection behind the idempotency middleware, for a request with no key', async () => {
  const log = vi.spyOn(console, 'error').mockImplementation(() => {})
  onTestFinished(() => log.mockRestore())
  const keys = idempotency({ store: memoryStore(), scope: 'single-tenant' })
  const { url } = await guarded({}, (req, res) => keys(req, res, () => Promise.reject(new Error('bug'))))
  expect((await fetch(url, { method: 'POST' })).status).toBe(500)
})
