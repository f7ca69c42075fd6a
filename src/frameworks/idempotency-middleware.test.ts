// Keys among each framework's own middleware and habits.
import { once } from 'node:events'
import { createServer, request } from 'node:http'
import { connect, createServer as createHttp2Server } from 'node:http2'
import { PassThrough } from 'node:stream'
import { text } from 'node:stream/consumers'
import { setImmediate as nextTurn } from 'node:timers/promises'
import compression from 'compression'
import express5 from 'express'
import express4 from 'express4'
import Fastify from 'fastify'
import { Hono } from 'hono'
import { compress } from 'hono/compress'
import Koa from 'koa'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { forKoa } from '../../test/support/koa.ts'
import { PATIENT } from '../../test/support/stores.ts'
import { EVENTUALLY, latch } from '../../test/support/waiting.ts'
import { memoryStore } from '../stores.ts'
import { idempotency as forFastify } from './fastify/idempotency.ts'
import { idempotency as forHono } from './hono/idempotency.ts'
import { idempotency } from './node/idempotency.ts'

const options = (more?) => ({ store: memoryStore(), scope: 'single-tenant', ...PATIENT, ...more })
const HEADERS = { 'idempotency-key': 'k', 'content-type': 'application/json' }
const LONG = 'compressible '.repeat(500)

async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => {
    server.close()
    server.closeAllConnections?.()
  })
  return `http://127.0.0.1:${server.address().port}`
}

async function serve(app) {
  const url = await listen(createServer(app))
  return (body = '{"n":1}', init?) => fetch(url, { method: 'POST', headers: HEADERS, body, ...init })
}

/** `post` must reach a handler that echoes the JSON that it parsed. */
async function expectParsedOnce(post, handler) {
  for (const each of [await post('{"n":1}'), await post('{"n":1}')]) expect(await each.json()).toEqual({ n: 1 })
  expect((await post('{"n":2}')).status).toBe(422)
  expect(handler).toHaveBeenCalledTimes(1)
}

/** The client leaves while the handler awaits `clientLeaves`. Resolves to what its retry gets. */
async function retryAfterLeaving(makeApp) {
  const leaving = new AbortController()
  const clientLeaves = async ({ socket }) => {
    leaving.abort()
    await new Promise((closed) => socket.on('close', closed))
  }
  const post = await serve(await makeApp(clientLeaves))
  await expect(post(undefined, { signal: leaving.signal })).rejects.toThrow()
  const response = await vi.waitUntil(() => post().then((each) => each.status !== 409 && each), EVENTUALLY)
  return [response.status, await response.text()]
}

describe.each([
  ['Express 4', express4],
  ['Express 5', express5],
])('%s', (_, express) => {
  const orders = (other, more?) => ({
    before: [other, idempotency(options(more))],
    after: [idempotency(options(more)), other],
  })

  test.each(['before', 'after'])('a body parser mounted %s', async (order) => {
    const echo = vi.fn((req, res) => res.json(req.body))
    await expectParsedOnce(await serve(express().use(orders(express.json())[order], echo)), echo)
  })

  test('a body that has arrived whole before the middleware runs', async () => {
    const arrived = (req, _res, next) => vi.waitUntil(() => req.complete, EVENTUALLY).then(() => next())
    const echo = vi.fn((req, res) => res.json(req.body))
    await expectParsedOnce(await serve(express().use(arrived, idempotency(options()), express.json(), echo)), echo)
  })

  test.each(['before', 'after'])('compression mounted %s', async (order) => {
    const post = await serve(express().use(orders(compression())[order], (_req, res) => res.send(LONG)))
    for (const each of [await post(), await post()]) {
      expect([each.headers.get('content-encoding'), await each.text()]).toEqual(['gzip', LONG])
    }
  })

  test.each(['before', 'after'])('compression mounted %s, and a stream past the cap', async (order) => {
    const parts = Array.from({ length: 20 }, () => crypto.getRandomValues(Buffer.alloc(20_000)).toString('hex'))
    const stream = (_req, res) => {
      for (const part of parts) res.type('text').write(part)
      res.end()
    }
    const typed = (_req, res, next) => next(void Object.assign(res.type('text'), { type: () => res }))
    const post = await serve(express().use(typed, orders(compression(), { maxResponseBytes: 100 })[order], stream))
    expect((await (await post()).text()) === parts.join('')).toBe(true)
    expect((await post()).status).toBe(410)
  })

  test('a body that was read and not kept is an error, not a match', async () => {
    const onError = vi.fn()
    const swallow = (req, _res, next) => text(req).then(() => next())
    const post = await serve(express().use(orders(swallow, { onError }).before, (_req, res) => res.end()))
    expect((await post()).status).toBe(500)
    expect(onError.mock.calls[0][0].message).toMatch('Mount idempotency() before')
  })

  test('a handler that throws halfway through its response is recorded as failed', async () => {
    const handler = vi.fn((_req, res) => {
      res.write('half')
      throw new Error('boom')
    })
    const post = await serve(express().use(idempotency(options()), handler))
    await expect(post()).rejects.toThrow()
    await expect.poll(async () => (await post()).status, EVENTUALLY).toBe(500)
    expect(handler).toHaveBeenCalledTimes(1)
  })

  test('mounted twice, and under a router, it goes by the whole path', async () => {
    const keys = idempotency(options())
    const router = express.Router().use(keys, keys, (_req, res) => res.sendStatus(201))
    const url = await listen(createServer(express().use('/pay', router).use('/refund', router)))
    const status = async (path) => (await fetch(url + path, { method: 'POST', headers: HEADERS })).status
    expect([await status('/pay'), await status('/refund')]).toEqual([201, 422])
  })

  test('a client that leaves during the claim frees the key', async () => {
    const settings = options()
    const [claiming, left] = [latch(), latch()]
    const { claim } = settings.store
    settings.store.claim = (...args) => {
      claiming.open()
      return left.then(() => claim(...args))
    }
    const watch = (_req, res, next) => next(void res.on('close', left.open))
    const post = await serve(
      express().use(watch, idempotency(settings), express.json(), (req, res) => res.json(req.body)),
    )
    const leaving = new AbortController()
    post(undefined, { signal: leaving.signal }).catch(() => {})
    await claiming
    leaving.abort()
    await expect.poll(async () => (await post()).text(), EVENTUALLY).toBe('{"n":1}')
  })
})

test('node:http: writeHead with a reason and a list of headers, and callbacks', async () => {
  const keys = idempotency(options())
  const finished = latch()
  const handler = (res) =>
    res.writeHead(201, 'Made', ['link', 'a', 'link', 'b']).write('6869', 'hex', () => res.end(finished.open))
  const post = await serve((req, res) => keys(req, res, () => handler(res)))
  const [first, second] = [await post(), await post()]
  expect(first.statusText).toBe('Made')
  for (const each of [first, second]) expect([each.headers.get('link'), await each.text()]).toEqual(['a, b', 'hi'])
  await finished
})

test('node:http: the body can still be read after the client has left', async () => {
  const keys = idempotency(options())
  const echo = (clientLeaves) => (req, res) =>
    keys(req, res, async () => {
      await clientLeaves(req)
      res.end(await text(req))
    })
  expect(await retryAfterLeaving(echo)).toEqual([200, '{"n":1}'])
})

test('node:http: a throw after the cap breaks the response', async () => {
  const keys = idempotency(options({ maxResponseBytes: 1 }))
  const handler = (res) => {
    for (const chunk of ['ab', 'cd']) res.write(chunk)
    throw new Error('boom')
  }
  const post = await serve((req, res) => keys(req, res, () => handler(res)))
  await expect(post().then((response) => response.text())).rejects.toThrow()
  expect((await post()).status).toBe(410)
})

test.each(['before', 'after'])('node:http2, with the body read %s', async (order) => {
  const keys = idempotency(options())
  const echo = vi.fn(async (req, res) => res.end(req.body ?? (await text(req))))
  const server = createHttp2Server(async (req, res) => {
    if (order === 'before') req.body = await text(req)
    keys(req, res, () => echo(req, res))
  })
  const session = connect(await listen(server))
  onTestFinished(() => session.destroy())
  await expectParsedOnce(async (body) => {
    const stream = session.request({ ':method': 'POST', ...HEADERS }).end(body)
    const [headers] = await once(stream, 'response')
    return new Response(await text(stream), { status: headers[':status'] })
  }, echo)
})

describe('Fastify', () => {
  test.each(['onRequest', 'preHandler'])('as the %s hook', async (hook) => {
    const echo = vi.fn(async (request) => request.body)
    const app = await Fastify()
      .post('/', { [hook]: forFastify(options()) }, echo)
      .ready()
    await expectParsedOnce(await serve(app.routing), echo)
  })

  test.each([
    ['returns nothing', (reply) => void reply.code(204), [204, '']],
    ['returns a value', () => 'paid', [200, 'paid']],
    ['sends later', (reply) => setImmediate(() => reply.send('paid')) && reply, [200, 'paid']],
  ])('a handler that %s after the client has left is recorded', async (_, answer, expected) => {
    const hooks = { preHandler: forFastify(options()), onSend: (_request, _reply, payload) => nextTurn(payload) }
    const makeApp = async (clientLeaves) => {
      const handler = (request, reply) => clientLeaves(request).then(() => answer(reply))
      return (await Fastify().post('/', hooks, handler).ready()).routing
    }
    expect(await retryAfterLeaving(makeApp)).toEqual(expected)
  })

  test('under inject, onSend runs once for a response and onResponse for each request', async () => {
    const onResponse = vi.fn(async () => {})
    const onSend = async (_request, _reply, payload) => `<${payload}>`
    const app = Fastify().post(
      '/',
      { preHandler: forFastify(options()), onSend, onResponse },
      async (_request, reply) => {
        reply.send('sent')
      },
    )
    const inject = async () => (await app.inject({ method: 'POST', url: '/', headers: HEADERS, body: '{}' })).body
    expect([await inject(), await inject()]).toEqual(['<sent>', '<sent>'])
    expect(onResponse).toHaveBeenCalledTimes(2)
  })
})

describe('Hono', () => {
  const poster =
    (app) =>
    (body, headers = HEADERS) =>
      app.request('/', { method: 'POST', headers, body })

  test('a body parsed before', async () => {
    const echo = vi.fn(async (c) => c.json(await c.req.json()))
    await expectParsedOnce(poster(new Hono().use((c, next) => c.req.json().then(next), forHono(options()), echo)), echo)
  })

  test('the raw request read after', async () => {
    const echo = vi.fn(async (c) => c.json(await c.req.raw.json()))
    await expectParsedOnce(poster(new Hono().use(forHono(options()), echo)), echo)
  })

  test.each(['parseBody', 'formData'])('a form read before by %s', async (read) => {
    const app = new Hono().use(
      (c, next) => c.req[read]().then(next),
      forHono(options()),
      async (c) => c.text('ok'),
    )
    const status = async (n) => (await poster(app)(new URLSearchParams({ n }), { 'idempotency-key': 'k' })).status
    expect([await status('1'), await status('1'), await status('2')]).toEqual([200, 200, 422])
  })

  test('compression mounted before', async () => {
    const post = poster(new Hono().use(compress(), forHono(options()), async (c) => c.text(LONG)))
    for (let sent = 0; sent < 2; sent++) {
      const { body } = await post('{}', { ...HEADERS, 'accept-encoding': 'gzip' })
      expect(await text(body.pipeThrough(new DecompressionStream('gzip')))).toBe(LONG)
    }
  })
})

describe('Koa', () => {
  const koa = (...middleware) =>
    middleware.reduce((app, each) => app.use(each), Object.assign(new Koa(), { silent: true })).callback()

  test('a body parsed before, and earlier middleware runs to its end on a replay', async () => {
    const ended = vi.fn()
    const parse = async (ctx, next) => {
      ctx.request.body = JSON.parse(await text(ctx.req))
      await next().then(ended)
    }
    const echo = vi.fn((ctx) => Object.assign(ctx, { body: ctx.request.body }))
    await expectParsedOnce(await serve(koa(parse, forKoa(idempotency(options())), echo)), echo)
    await expect.poll(() => ended, EVENTUALLY).toHaveBeenCalledTimes(3)
  })

  test.each([
    ['a value is recorded', 'destroy', () => ({ paid: true }), [200, '{"paid":true}']],
    ['a value is recorded', 'resetAndDestroy', () => ({ paid: true }), [200, '{"paid":true}']],
    ['an unfinished stream is a failure', 'destroy', () => new PassThrough(), [500, expect.any(String)]],
  ])('%s after the client has left by %s', async (_, leave, answer, expected) => {
    const started = latch()
    const handler = async (ctx) => {
      started.open()
      outgoing.socket[leave]()
      await new Promise((closed) => ctx.req.socket.on('close', closed))
      ctx.body = await nextTurn(answer())
    }
    const url = await listen(createServer(koa(forKoa(idempotency(options())), handler)))
    const outgoing = request(url, { method: 'POST', headers: HEADERS }).on('error', () => {})
    outgoing.end()
    await started
    const post = () => fetch(url, { method: 'POST', headers: HEADERS })
    const response = await vi.waitUntil(() => post().then((each) => each.status !== 409 && each), EVENTUALLY)
    expect([response.status, await response.text()]).toEqual(expected)
  })
})
