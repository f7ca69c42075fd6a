// What is Nest's own. The suites that every framework shares are one folder up.

import { Readable } from 'node:stream'
import { setImmediate as nextTurn } from 'node:timers/promises'
import {
  Catch,
  Get,
  Header,
  Module,
  Post,
  Redirect,
  StreamableFile,
  UseFilters,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common'
import { FileInterceptor } from '@nestjs/platform-express'
import { finalize, from, map } from 'rxjs'
import { describe, expect, test, vi } from 'vitest'
import { closedServer, serve } from '../../../test/support/http.ts'
import { NEST_PLATFORMS, nestApp } from '../../../test/support/nest.ts'
import { PATIENT } from '../../../test/support/stores.ts'
import { EVENTUALLY, latch, until } from '../../../test/support/waiting.ts'
import { createFetch, RetryError, timeLeft } from '../../index.ts'
import { Guarded, Idempotent, StormlessModule } from '../../nest.ts'
import { memoryStore } from '../../stores.ts'
import { VirtualClock } from '../../testing.ts'

const withKeys = (more?) =>
  StormlessModule.forRoot({ idempotency: { store: memoryStore(), scope: 'single-tenant', ...PATIENT, ...more } })
const around = (operator) => UseInterceptors({ intercept: (_context, next) => next.handle().pipe(operator) })

describe.each(Object.keys(NEST_PLATFORMS))('on %s', (platform) => {
  async function start(module, route, more = {}) {
    const logger = { log() {}, warn: vi.fn(), error: vi.fn() }
    const app = await nestApp(platform, { imports: [module], routes: [route], options: { logger }, ...more })
    const { url, sockets } = await serve(undefined, () => app.getHttpServer())
    const post = ({ headers = {}, ...init } = {}) =>
      fetch(url, {
        method: 'POST',
        body: '{"n":1}',
        headers: { 'idempotency-key': 'k', 'content-type': 'application/json', ...headers },
        ...init,
      })
    /** Sends a request, and hangs up once `started` opens. */
    async function leave(started) {
      const leaving = new AbortController()
      post({ signal: leaving.signal }).catch(() => {})
      await started
      const [socket] = sockets
      leaving.abort()
      await new Promise((closed) => socket.on('close', closed))
    }
    return { app, url, post, leave, logger }
  }

  test("keys are checked after Nest's guards, so a stranger gets no replay and claims no key", async () => {
    const auth = UseGuards({
      async canActivate(context) {
        const request = context.switchToHttp().getRequest()
        request.user = await nextTurn({ a: 'ann', b: 'bob' }[request.headers.authorization])
        return !!request.user
      },
    })
    const charge = vi.fn(({ user, body }) => ({ user, ...body, run: charge.mock.calls.length }))
    for (const decorators of [
      [auth, Idempotent()],
      [Idempotent(), auth],
    ]) {
      charge.mockClear()
      const { post } = await start(withKeys({ scope: ({ user }) => user }), [Post(), ...decorators, (r) => charge(r)])
      const answers = []
      for (const authorization of ['x', 'a', 'b', 'a', 'x']) {
        const response = await post({ headers: { authorization } })
        answers.push(response.ok ? await response.json() : response.status)
      }
      const ann = { user: 'ann', n: 1, run: 1 }
      expect(answers).toEqual([403, ann, { user: 'bob', n: 1, run: 2 }, ann, 403])
      expect((await post({ headers: { authorization: 'a' }, body: '{"n":2}' })).status).toBe(422)
    }
  })

  test('a replay has been through outer interceptors once, lets them end, and logs nothing', async () => {
    const ended = vi.fn()
    const outer = [around(finalize(ended)), around(map((data) => ({ data })))]
    const route = [Post(), Header('x-own', 'yes'), Idempotent(), ...outer, () => 'paid']
    const { post, logger } = await start(withKeys(), route)
    for (const replayed of [null, 'true']) {
      const response = await post()
      expect([response.status, response.headers.get('x-own')]).toEqual([201, 'yes'])
      expect([response.headers.get('idempotent-replayed'), await response.json()]).toEqual([replayed, { data: 'paid' }])
    }
    await until(() => expect(ended).toHaveBeenCalledTimes(2))
    await nextTurn()
    expect([logger.warn.mock.calls, logger.error.mock.calls]).toEqual([[], []])
  })

  test('a redirect replays', async () => {
    const { post, logger } = await start(withKeys(), [Post(), Redirect('/thanks', 303), Idempotent(), () => {}])
    for (const replayed of [null, 'true', 'true']) {
      const { status, headers } = await post({ redirect: 'manual' })
      expect([status, headers.get('location'), headers.get('idempotent-replayed')]).toEqual([303, '/thanks', replayed])
    }
    expect(logger.error.mock.calls).toEqual([])
  })

  async function* slowly(wait) {
    yield 'pa'
    await wait()
    yield 'id'
  }

  test.each([
    ['a promise', (wait) => wait().then(() => 'paid')],
    ['an Observable', (wait) => from(wait().then(() => 'paid'))],
    ['a late Observable', (wait) => wait().then(() => from(nextTurn('paid')))],
    ['a file', (wait) => new StreamableFile(Readable.from(slowly(wait), { objectMode: false }))],
  ])('%s runs to its end and is recorded, though the client has left', async (_, answer) => {
    const [started, left] = [latch(), latch()]
    const wait = vi.fn(() =>
      nextTurn()
        .then(started.open)
        .then(() => left),
    )
    const { post, leave } = await start(withKeys(), [Post(), Idempotent(), () => answer(wait)])
    await leave(started)
    left.open()
    await expect.poll(async () => (await post()).text(), EVENTUALLY).toBe('paid')
    expect(wait).toHaveBeenCalledTimes(1)
  })

  test('an Observable that Nest drops when its client leaves frees its slot', async () => {
    const started = latch()
    const module = StormlessModule.forRoot({ guard: { concurrency: 1, clock: new VirtualClock() } })
    const { app, leave } = await start(module, [Post(), () => from(latch(setImmediate(started.open)))])
    await leave(started)
    await until(() => expect(app.get(StormlessModule).snapshot().active).toBe(0))
  })

  test("refusals carry Nest's CORS headers, and the deadline holds in Nest's guards", async () => {
    const seen = []
    const route = [
      Get(),
      UseGuards({ canActivate: () => seen.push(timeLeft()) > 0 }),
      Guarded({ minMs: 9000 }),
      () => 1,
    ]
    const module = StormlessModule.forRoot({ guard: { clock: new VirtualClock() } })
    const { url } = await start(module, route, { setUp: (app) => app.enableCors() })
    for (const ms of ['0', '500']) {
      const { status, headers } = await fetch(url, {
        headers: { origin: 'https://app.example', 'request-timeout-ms': ms },
      })
      expect([status, headers.get('access-control-allow-origin')]).toEqual([504, '*'])
    }
    expect(seen).toEqual([500])
  })

  test("a give-up gets its own status and shows the public nothing, and the application's filter still gets it", async () => {
    const { url: below } = await closedServer()
    const call = () => createFetch({ attempts: 1 })(below)
    const plain = await start(StormlessModule.forRoot(), [Get(), () => call()])
    expect(await (await fetch(plain.url)).json()).toEqual({ statusCode: 503, message: 'Service Unavailable' })

    class OwnFilter {
      catch = (error, host) => void host.switchToHttp().getResponse().status(200).send(error.reason)
    }
    Catch(RetryError)(OwnFilter)
    const filtered = await start(StormlessModule.forRoot(), [Get(), UseFilters(new OwnFilter()), () => call()])
    expect(await (await fetch(filtered.url)).text()).toBe('attempts')
  })

  test("options may come from a provider, and a route's override them", async () => {
    class Database {}
    Module({ providers: [{ provide: 'store', useValue: memoryStore() }], exports: ['store'] })(Database)
    const module = StormlessModule.forRootAsync({
      imports: [Database],
      inject: ['store'],
      useFactory: async (store) => ({ idempotency: { store, scope: 'single-tenant', ...PATIENT } }),
    })
    const { url, post } = await start(module, [Post(), Idempotent({ required: true }), () => crypto.randomUUID()])
    expect(await (await post()).text()).toBe(await (await post()).text())
    expect((await fetch(url, { method: 'POST' })).status).toBe(400)
  })
})

test('written below a FileInterceptor, it compares the files', async () => {
  const route = [Post(), UseInterceptors(FileInterceptor('file')), Idempotent(), ({ file }) => `${file.buffer}`]
  const app = await nestApp('Express', { imports: [withKeys()], routes: [route] })
  const { url } = await serve(undefined, () => app.getHttpServer())
  async function upload(content) {
    const body = new FormData()
    body.set('file', new Blob([content]))
    const response = await fetch(url, { method: 'POST', headers: { 'idempotency-key': 'k' }, body })
    return response.ok ? response.text() : response.status
  }
  expect([await upload('a'), await upload('a'), await upload('b')]).toEqual(['a', 'a', 422])
})

test.each([
  ['no module', () => [], 'StormlessModule.forRoot()'],
  ['no scope', () => [withKeys({ scope: undefined })], 'Option `scope` is required'],
  ['an option in the wrong place', () => [StormlessModule.forRoot({ deadlineMs: 1 })], 'deadlineMs'],
])('an application with %s does not start', async (_, imports, message) => {
  const routes = [[Post(), Idempotent(), () => {}]]
  await expect(nestApp('Express', { imports: imports(), routes })).rejects.toThrow(message)
})
