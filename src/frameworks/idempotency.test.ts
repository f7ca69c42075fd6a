// One suite for every framework. Each handler says what to answer, and each framework sends that in its own way.
import { once } from 'node:events'
import { request } from 'node:http'
import { Readable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { pipeline } from 'node:stream/promises'
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib'
import { getRequestListener } from '@hono/node-server'
import { All, StreamableFile } from '@nestjs/common'
import express5 from 'express'
import express4 from 'express4'
import Fastify from 'fastify'
import { Hono } from 'hono'
import Koa from 'koa'
import { describe, expect, test, vi } from 'vitest'
import { serve as listen } from '../../test/support/http.ts'
import { forKoa } from '../../test/support/koa.ts'
import { nestApp, setEarly, setHead } from '../../test/support/nest.ts'
import { PATIENT } from '../../test/support/stores.ts'
import { EVENTUALLY, latch } from '../../test/support/waiting.ts'
import { MAX_TIMER_MS } from '../base/clock.ts'
import * as forFastify from '../fastify.ts'
import * as forHono from '../hono.ts'
import { createFetch, timeLeft } from '../index.ts'
import { Idempotent, StormlessModule } from '../nest.ts'
import * as forNode from '../node.ts'
import { listUnknown, memoryStore, resolveUnknown } from '../stores.ts'
import * as forWeb from '../web.ts'

async function answerOnNode(req, res, handler) {
  const { status, headers, body } = await handler({ key: req.idempotency, received: await buffer(req) })
  res.writeHead(status, headers)
  if (body instanceof Readable) await pipeline(body, res).catch(() => {})
  else res.end(body)
}

const onExpress = (express) => (options, handler, before) =>
  express()
    .use(forNode.guard())
    .use((_req, res, next) => next(void res.set(before(res))))
    .use(forNode.idempotency({ scope: (req) => req.headers.user, ...options }))
    .use((req, res, next) => answerOnNode(req, res, handler).catch(next))

const onNest = (platform) => async (options, handler, before) => {
  async function handle(request, response) {
    const received = platform === 'Express' ? await buffer(request) : request.body
    const { status, headers, body } = await handler({ key: request.idempotency, received })
    setHead(response, status, headers)
    return body instanceof Readable || body instanceof Buffer ? new StreamableFile(body) : body
  }
  const app = await nestApp(platform, {
    imports: [StormlessModule.forRoot({ idempotency: { scope: (request) => request.headers.user, ...options } })],
    routes: [[All('*'), Idempotent(), handle]],
    options: { bodyParser: false },
    setUp(app) {
      setEarly(app, before)
      if (platform === 'Fastify') takeAnyBody(app.getHttpAdapter().getInstance())
    },
  })
  return (req, res) => app.getHttpServer().emit('request', req, res)
}

function takeAnyBody(fastify) {
  fastify.removeAllContentTypeParsers()
  fastify.addContentTypeParser('*', { parseAs: 'buffer', bodyLimit: 1e7 }, (_request, body, done) => done(null, body))
}

const frameworks = {
  'node:http': (options, handler, before) => {
    const [guard, keys] = [forNode.guard(), forNode.idempotency({ scope: (req) => req.headers.user, ...options })]
    return (req, res) => {
      res.setHeaders(new Headers(before(res)))
      guard(req, res, () => keys(req, res, () => answerOnNode(req, res, handler)))
    }
  },
  'Express 4': onExpress(express4),
  'Express 5': onExpress(express5),
  Fastify: async (options, handler, before) => {
    const app = Fastify()
    takeAnyBody(app)
    app.addHook('onRequest', forFastify.guard())
    app.addHook('onRequest', async (_request, reply) => void reply.headers(before(reply.raw)))
    app.addHook('preHandler', forFastify.idempotency({ scope: (request) => request.headers.user, ...options }))
    app.all('/*', async (request, reply) => {
      const { status, headers, body } = await handler({ key: request.idempotency, received: request.body })
      return reply.code(status).headers(headers).send(body)
    })
    await app.ready()
    return app.routing
  },
  Hono: (options, handler, before) => {
    const app = new Hono().onError((_error, c) => c.text('oops', 500))
    app.use(forHono.guard(), (c, next) => {
      for (const [name, value] of Object.entries(before(c.env.outgoing))) c.header(name, value)
      return next()
    })
    app.use(forHono.idempotency({ scope: (c) => c.req.header('user'), ...options }))
    app.all('*', async (c) => {
      const received = Buffer.from(await c.req.arrayBuffer())
      const { status, headers, body } = await handler({ key: c.get('idempotency'), received })
      return c.newResponse(body instanceof Readable ? Readable.toWeb(body) : body, status, headers)
    })
    return getRequestListener(app.fetch, { overrideGlobalObjects: false })
  },
  'Request => Response': (options, handler, before) => {
    const keys = forWeb.idempotency({ scope: (request) => request.headers.get('user'), ...options })
    const handle = async (request) => {
      const received = Buffer.from(await request.arrayBuffer())
      const { status, headers, body } = await handler({ key: request.idempotency, received })
      const pairs = Object.entries(headers).flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
      return new Response(body instanceof Readable ? Readable.toWeb(body) : body, { status, headers: pairs })
    }
    const guarded = forWeb.guard()(keys(handle))
    const fetch = async (request, env) => {
      const own = before(env.outgoing)
      const response = await guarded(request, env)
      for (const [name, value] of Object.entries(own)) response.headers.set(name, value)
      return response
    }
    return getRequestListener(fetch, { overrideGlobalObjects: false })
  },
  Koa: (options, handler, before) =>
    Object.assign(new Koa(), { silent: true })
      .use(forKoa(forNode.guard()))
      .use((ctx, next) => next(ctx.set(before(ctx.res))))
      .use(forKoa(forNode.idempotency({ scope: (req) => req.ctx.get('user'), ...options })))
      .use(async (ctx) => {
        const { status, headers, body } = await handler({ key: ctx.req.idempotency, received: await buffer(ctx.req) })
        Object.assign(ctx, { status, body }).set(headers)
      })
      .callback(),
  'Nest on Express': onNest('Express'),
  'Nest on Fastify': onNest('Fastify'),
}

const BYTES = Buffer.from(Array.from({ length: 256 }, (_, n) => n))
const streamOf = (chunks) => Readable.from(chunks, { objectMode: false })

async function expectProblem(response, status, name) {
  expect([response.status, response.headers.get('content-type')]).toEqual([status, 'application/problem+json'])
  expect(await response.json()).toMatchObject({ status, type: `urn:stormless:idempotency:${name}` })
}

describe.each(Object.entries(frameworks))('%s', (_, makeListener) => {
  async function serve(answer = () => ({}), options = {}) {
    const store = memoryStore()
    const left = latch()
    let requests = 0
    const handler = vi.fn(async (input) => ({
      status: 201,
      headers: {},
      body: `run ${handler.mock.calls.length}`,
      ...(await answer(input)),
    }))
    const before = (res) => {
      res.on('close', left.open)
      return { 'x-request-id': `${++requests}` }
    }
    const { url } = await listen(await makeListener({ store, ...PATIENT, ...options }, handler, before))
    const post = ({ path = '/pay', key = 'k', headers = {}, send = fetch, ...init } = {}) =>
      send(url + path, {
        method: 'POST',
        body: 'amount=5',
        duplex: 'half',
        headers: { user: 'ann', ...(key !== null && { 'idempotency-key': key }), ...headers },
        ...init,
      })
    return { url, store, handler, post, left }
  }

  test('a retry gets the same status, headers and bytes, but no cookie, and its own request id', async () => {
    const credentials = { 'set-cookie': ['a=secret', 'b=secret'], authorization: 'secret', 'refresh-token': 'secret' }
    const headers = { location: '/charges/1', ...credentials }
    const { post, handler, store } = await serve(() => ({ headers, body: BYTES }))
    const written = [vi.spyOn(store, 'claim'), vi.spyOn(store, 'finish')]
    const init = { path: '/pay?token=secret', headers: { user: 'secret', cookie: 'secret' } }
    const [first, second] = [await post(init), await post(init)]
    expect(first.headers.getSetCookie()).toHaveLength(2)
    expect(first.headers.has('idempotent-replayed')).toBe(false)
    expect(second.headers.has('set-cookie')).toBe(false)
    expect(Object.fromEntries(second.headers)).toMatchObject({
      location: '/charges/1',
      'idempotent-replayed': 'true',
      'x-request-id': '2',
    })
    for (const each of [first, second]) expect([each.status, await buffer(each.body)]).toEqual([201, BYTES])
    expect(handler).toHaveBeenCalledTimes(1)
    expect(JSON.stringify(written.map((spy) => spy.mock.calls))).not.toMatch('secret')
  })

  test.each([
    ['compressed', () => ({ headers: { 'content-encoding': 'gzip' }, body: gzipSync('héllo') }), 201, 'héllo'],
    ['streamed', () => ({ body: streamOf(['hé', 'llo']) }), 201, 'héllo'],
    ['empty', () => ({ status: 204, body: null }), 204, ''],
    ['refusing', () => ({ status: 402, body: 'declined' }), 402, 'declined'],
  ])('a response that is %s replays', async (_, answer, status, text) => {
    const { post, handler } = await serve(answer)
    for (const each of [await post(), await post()]) expect([each.status, await each.text()]).toEqual([status, text])
    expect(handler).toHaveBeenCalledTimes(1)
  })

  test.each([
    ['gzip', gzipSync],
    ['deflate', deflateSync],
    ['br', brotliCompressSync],
  ])('a response in %s is decoded for a retry that does not accept that', async (coding, compress) => {
    const { post } = await serve(() => ({
      headers: { 'content-encoding': coding, etag: '"1"' },
      body: compress('héllo'),
    }))
    const replayTo = async (accepted) => {
      const response = await post({ headers: { 'accept-encoding': accepted } })
      return [response.headers.get('content-encoding'), response.headers.get('etag'), await response.text()]
    }
    for (const accepted of [coding, `zstd, ${coding.toUpperCase()} ;q=0.5`, '*']) {
      expect(await replayTo(accepted)).toEqual([coding, '"1"', 'héllo'])
    }
    for (const accepted of ['', 'identity', `*, ${coding};q=0`]) {
      expect(await replayTo(accepted)).toEqual([null, 'W/"1"', 'héllo'])
    }
  })

  test('two users with one key and body each get their own run', async () => {
    const { post } = await serve()
    const texts = []
    for (const user of ['ann', 'bob', 'ann', 'bob']) texts.push(await (await post({ headers: { user } })).text())
    expect(texts).toEqual(['run 1', 'run 2', 'run 1', 'run 2'])
  })

  test('a scope that names nobody is an error, and the handler does not run', async () => {
    const onError = vi.fn()
    const { post, handler } = await serve(undefined, { scope: () => undefined, onError })
    await expectProblem(await post(), 500, 'misconfigured')
    expect(handler).not.toHaveBeenCalled()
    expect(onError.mock.calls[0][0].message).toMatch('scope must return an id')
  })

  test('the same key on another method, path, query or body gets 422', async () => {
    const { post, handler } = await serve()
    await post()
    for (const other of [{ method: 'PATCH' }, { path: '/refund' }, { path: '/pay?x' }, { body: 'amount=6' }]) {
      await expectProblem(await post(other), 422, 'mismatch')
    }
    expect(handler).toHaveBeenCalledTimes(1)
  })

  test('quoted and bare are the same key; a malformed one gets 400', async () => {
    const { post, handler } = await serve()
    await post({ key: '"a \\"b\\\\"' })
    await post({ key: 'a "b\\' })
    await post({ key: 'x'.repeat(255) })
    await post({ key: `"${'x'.repeat(255)}"` })
    for (const key of ['', '""', '"open', '"a", "b"', 'é', 'x'.repeat(256)]) {
      await expectProblem(await post({ key }), 400, 'key-invalid')
    }
    expect(handler).toHaveBeenCalledTimes(2)
  })

  test('reads and keyless writes pass through, unless a key is required', async () => {
    const [open, strict] = [await serve(), await serve(undefined, { required: true })]
    for (const run of ['run 1', 'run 2']) {
      expect(await (await open.post({ key: null })).text()).toBe(run)
      expect(await (await strict.post({ method: 'GET', body: null })).text()).toBe(run)
    }
    await expectProblem(await strict.post({ key: null }), 400, 'key-missing')
  })

  test('the handler gets the whole body, however it is sent', async () => {
    const { post } = await serve(({ received }) => ({ body: `${received?.length ?? 0}` }))
    const big = Buffer.alloc(1 << 20)
    const headers = { 'content-type': 'application/octet-stream' }
    const bodies = [big, streamOf([big.subarray(5), BYTES.subarray(0, 5)]), null, streamOf([])]
    const sizes = []
    for (const [key, body] of bodies.entries()) sizes.push(await (await post({ key: `${key}`, body, headers })).text())
    expect(sizes).toEqual(['1048576', '1048576', '0', '0'])
  })

  test('a form sent again with a new boundary is the same request', async () => {
    const { post } = await serve()
    const form = (content) => {
      const body = new FormData()
      body.set('file', new Blob([content]))
      return post({ body })
    }
    expect([await (await form('a')).text(), await (await form('a')).text()]).toEqual(['run 1', 'run 1'])
    expect((await form('b')).status).toBe(422)
  })

  test('a request past the cap gets 413, whether or not it states its length', async () => {
    const { post, handler } = await serve(undefined, { maxRequestBytes: 255 })
    const headers = { 'content-type': 'application/octet-stream' }
    await expectProblem(await post({ body: BYTES, headers }), 413, 'request-too-large')
    await expectProblem(await post({ body: streamOf([BYTES, BYTES]), headers }), 413, 'request-too-large')
    expect(handler).not.toHaveBeenCalled()
  })

  test.each([
    ['at once', (parts) => Buffer.concat(parts)],
    ['as a stream', streamOf],
  ])('a response past the cap, sent %s, arrives whole and is not run again', async (_, toBody) => {
    const parts = Array.from({ length: 50 }, (_, n) => Buffer.alloc(20_000, n))
    const { post, handler } = await serve(() => ({ body: toBody(parts) }), { maxResponseBytes: 30_000 })
    expect((await buffer((await post()).body)).equals(Buffer.concat(parts))).toBe(true)
    await expectProblem(await post(), 410, 'not-kept')
    expect(handler).toHaveBeenCalledTimes(1)
  })

  test('the client leaves and retries while the handler runs: the retry gets its streamed result', async () => {
    const [started, finish] = [latch(), latch()]
    const { post, handler, left } = await serve(async () => {
      started.open()
      await finish
      return { body: streamOf(['pa', 'id']) }
    })
    const leaving = new AbortController()
    post({ signal: leaving.signal }).catch(() => {})
    await started
    leaving.abort()
    await left
    const early = await post()
    expect(early.headers.get('retry-after')).toBe('1')
    await expectProblem(early, 409, 'running')
    finish.open()
    expect(await (await post({ send: createFetch({ deadlineMs: 30_000 }) })).text()).toBe('paid')
    expect(handler).toHaveBeenCalledTimes(1)
  })

  test("the caller's deadline stops applying once the key is claimed", async () => {
    const { post } = await serve(() => ({ body: `${timeLeft()}` }))
    const headers = { 'request-timeout-ms': '50000' }
    expect(Number(await (await post({ headers, key: null })).text())).toBeLessThan(50_001)
    expect(await (await post({ headers })).text()).toBe(`${MAX_TIMER_MS}`)
  })

  test('the response is recorded before any of it is sent', async () => {
    const { url, store } = await serve(() => ({ body: streamOf(['a', 'b']) }))
    const [recording, recorded] = [latch(), latch()]
    const { finish } = store
    store.finish = (...args) => {
      recording.open()
      return recorded.then(() => finish(...args))
    }
    const sent = request(url, { method: 'POST', headers: { user: 'ann', 'idempotency-key': 'k' } }).end()
    await recording
    await (await fetch(url)).text()
    expect(sent.socket.bytesRead).toBe(0)
    recorded.open()
    expect((await once(sent, 'response'))[0].statusCode).toBe(201)
  })

  const breakOff = async function* () {
    yield 'half'
    await new Promise(setImmediate)
    throw new Error('broken')
  }
  const failures = [
    ['answers 503', () => ({ status: 503, headers: { 'retry-later': 'true' } }), 503],
    ['throws', () => Promise.reject(new Error('boom')), 500],
    ['breaks off its stream', () => ({ body: streamOf(breakOff()) }), 500],
  ]

  test.each(failures)('a handler that %s is replayed with "do not retry"', async (_, answer, status) => {
    const { post, handler } = await serve(answer)
    for (const each of [await post(), await post()]) {
      expect([each.status, each.headers.get('x-should-retry')]).toEqual([status, 'false'])
      expect(each.headers.get('retry-later')).not.toBe('true')
    }
    expect(handler).toHaveBeenCalledTimes(1)
  })

  test.each(failures)('a handler that %s runs again under rerun, or after release()', async (_, answer, status) => {
    for (const { post, handler } of [
      await serve(answer, { rerun: true }),
      await serve(({ key }) => answer(key.release())),
    ]) {
      for (const each of [await post(), await post()]) {
        expect([each.status, each.headers.get('x-should-retry')]).toEqual([status, null])
      }
      expect(handler).toHaveBeenCalledTimes(2)
    }
  })

  test('a handler whose own write may have taken effect leaves an unknown outcome, and one whose read failed does not', async () => {
    const bank = await listen((req) => req.socket.destroy())
    const call = createFetch({ attempts: 1 })
    const { post, store } = await serve(({ key }) => call(bank.url, { method: key.key }))
    for (const key of ['POST', 'GET']) {
      const failed = await post({ key })
      expect([failed.status >= 500, failed.headers.get('x-should-retry')]).toEqual([true, 'false'])
    }
    expect(await listUnknown(store)).toMatchObject([{ key: 'POST' }])
  })

  test('a store that hangs: 503 before the handler, and the real response after it', async () => {
    const { post, handler, store } = await serve(undefined, { storeTimeoutMs: 20 })
    vi.spyOn(store, 'claim').mockImplementationOnce(latch)
    vi.spyOn(store, 'finish').mockImplementationOnce(latch)
    await expectProblem(await post(), 503, 'store-down')
    expect(handler).not.toHaveBeenCalled()
    expect(await (await post()).text()).toBe('run 1')
    await expect.poll(async () => (await post()).text(), EVENTUALLY).toBe('run 1')
  })

  test('an unknown outcome has its own problem, until a hook or an operator settles it', async () => {
    const reconcile = vi.fn()
    const { post, handler, store } = await serve(latch, { leaseMs: 9, maxRunMs: 1, reconcile })
    for (const key of ['hook', 'operator']) post({ key }).catch(() => {})
    await expect.poll(() => listUnknown(store), EVENTUALLY).toHaveLength(2)
    const unknown = await post({ key: 'hook' })
    expect(unknown.headers.get('x-should-retry')).toBe('false')
    await expectProblem(unknown, 500, 'outcome-unknown')

    reconcile.mockReturnValueOnce({ status: 201, body: { found: true } })
    expect(await (await post({ key: 'hook' })).json()).toEqual({ found: true })
    const [outcome] = await listUnknown(store, { scope: 'ann' })
    expect(outcome).toMatchObject({ key: 'operator', request: 'POST /pay' })
    await resolveUnknown(store, outcome.id, { status: 202, body: 'by hand' })
    expect(await (await post({ key: 'operator' })).text()).toBe('by hand')
    expect(handler).toHaveBeenCalledTimes(2)
  })
})

test('a scope must be given', () => {
  expect(() => forNode.idempotency({ store: memoryStore() })).toThrow('`scope` is required')
  expect(() => forNode.idempotency({ store: memoryStore(), scope: 'user' })).toThrow("'single-tenant'")
})
