// One suite for every HTTP client. Each is reduced to `send(url, init)`, which gives a status and a text.
import { Readable } from 'node:stream'
import { setTimeout as delay } from 'node:timers/promises'
import { describe, expect, test, vi } from 'vitest'
import { CLIENTS } from '../../../test/support/clients.ts'
import { refused, settled } from '../../../test/support/engine.ts'
import { closedServer, faulty, serve } from '../../../test/support/http.ts'
import { outcomeOf, policy, withDeadline, withoutRetries } from '../../index.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'

const backoff = () => 0
const POST = { method: 'POST', body: 'charge' }
const answer = (status, headers) => ({ kind: 'error', status, headers })
const headersOf = (server, name) => server.requests.map(({ headers }) => headers[name])
const statusOf = (failure) => failure.status ?? failure.$response.statusCode
const giveUpOf = (error) => (error.reason ? error : error.cause)

describe.each(Object.entries(CLIENTS))('%s', (name, create) => {
  const isAws = name === 'AWS'
  const client = (options) => create({ backoff, deadlineMs: 50_000, ...options })

  test('a GET gets through a blip, and each attempt says its number', async () => {
    const server = await faulty({ script: [503, 'drop'] })
    const response = await client()(server.url)
    expect([response.status, await response.text()]).toEqual([200, 'ok'])
    expect(headersOf(server, 'request-attempt')).toEqual([undefined, '2', '3'])
  })

  test('a dead server gets the attempts of one layer, and its last answer comes back', async () => {
    const server = await faulty({ script: () => 503 })
    const send = client({ attempts: 3 })
    const seen = []
    await settled(
      policy({ backoff }).retry(async () => {
        seen.push(await send(server.url))
        throw refused()
      }),
    )
    expect([server.received, seen.length, seen[0].status]).toEqual([3, 1, 503])
    if (!isAws) expect(await seen[0].text()).toBe('error 503')
  })

  test.each([
    [404, {}],
    [503, { 'x-should-retry': 'false' }],
    [503, { 'retry-after': '3600' }],
  ])('%i %o comes back at once', async (status, headers) => {
    const server = await faulty({ script: [answer(status, headers)] })
    expect([(await client()(server.url)).status, server.received]).toEqual([status, 1])
  })

  test('retries stay within the budget', async () => {
    const server = await faulty({ script: () => 503 })
    const send = client({ breaker: false, budget: { ratio: 0, reserve: 3 } })
    for (let n = 0; n < 10; n++) await send(server.url)
    expect(server.received).toBe(13)
  })

  test.each([503, 429, 'drop'])('a keyless POST that meets %s is sent once, inside a retry too', async (step) => {
    const server = await faulty({ script: () => step })
    const send = client()
    const work = () => send(server.url, POST).then(() => Promise.reject(refused()))
    expect(await settled(policy({ backoff }).retry(work))).toMatchObject({ reason: 'unsafe' })
    expect(server.received).toBe(1)
  })

  test('one that never left is retried, and arrives once', async () => {
    const server = await closedServer()
    await client({ retryOn: () => server.play() })(server.url, POST)
    expect(server.requests.map(({ body }) => `${body}`)).toEqual([expect.stringContaining('charge')])
  })

  test('outcomeOf tells a write that never left from one in doubt', async () => {
    const [closed, dropping] = [await closedServer(), await faulty({ script: ['drop'] })]
    const errors = await Promise.all([closed, dropping].map(({ url }) => settled(client()(url, POST))))
    expect(errors.map(outcomeOf)).toEqual(['not-sent', 'unknown'])
  })

  test("a POST follows a 401 that retryOn calls 'refused'", async () => {
    const server = await faulty({ script: [401] })
    const retryOn = async (failure) => (statusOf(failure) === 401 ? 'refused' : undefined)
    expect([(await client({ retryOn })(server.url, POST)).status, server.received]).toEqual([200, 2])
  })

  test('100 POSTs that meet one 401 refresh the token once, and each is carried out once', async () => {
    let accepted = 0
    const { url } = await serve((request, response) => {
      const isValid = request.headers['x-token'] === 'new' && !request.headers['x-stale']
      if (isValid) accepted++
      response.writeHead(isValid ? 200 : 401).end('{}')
    })
    let token = 'old'
    let refreshing
    const login = vi.fn(async () => (token = await delay(20, 'new')))
    const send = client({
      retryOn: (failure) => (statusOf(failure) === 401 ? 'refused' : undefined),
      async onRetry({ headers }) {
        if (headers.get('x-token') === token) refreshing ??= login().finally(() => (refreshing = undefined))
        await refreshing
        headers.set('x-token', token)
        headers.delete('x-stale')
      },
    })
    const init = { ...POST, headers: { 'X-Token': token, 'X-Stale': 'yes' } }
    const responses = await Promise.all(Array.from({ length: 100 }, () => send(url, init)))
    expect([login.mock.calls.length, accepted]).toEqual([1, 100])
    expect(responses.map(({ status }) => status)).toEqual(Array(100).fill(200))
  })

  test('a 401 is followed even where other failures are left to the layer above', async () => {
    const server = await faulty({ script: [401] })
    const send = client({ retryOn: (failure) => (statusOf(failure) === 401 ? 'refused' : undefined) })
    expect((await withoutRetries(() => send(server.url, POST))).status).toBe(200)
  })

  test('only the first retry after a 401 is free', async () => {
    const server = await faulty({ script: () => 401 })
    const { status } = await client({ retryOn: () => 'refused', budget: { ratio: 0, reserve: 0 } })(server.url, POST)
    expect([status, server.received]).toEqual([401, 2])
  })

  test('a 429 whose limit resets after the deadline comes back at once', async () => {
    const server = await faulty({ script: [answer(429, { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '60' })] })
    expect([(await client()(server.url)).status, server.received]).toEqual([429, 1])
  })

  test('a batch waits for the reset once its quota is spent, and other callers do not', async () => {
    const clock = new VirtualClock()
    const times = []
    const { url } = await serve((_, response) => {
      times.push(clock.now())
      response.writeHead(200, { ratelimit: '"all";r=0;t=30' }).end()
    })
    const [usual, batch] = [client({ clock }), client({ clock, wait: true })]
    for (const send of [usual, usual, batch]) await (await send(url)).text()
    const call = batch(url)
    await expect.poll(() => batch.snapshot()[0].waiting, { interval: 5, timeout: 20_000 }).toBe(1)
    await clock.advance(30_000)
    await call
    expect(times).toEqual([0, 0, 0, 30_000])
  })

  test('reset() forgets an empty budget', async () => {
    const server = await faulty({ script: () => 503 })
    const send = client({ budget: { ratio: 0, reserve: 1 } })
    await send(server.url)
    send.reset()
    await send(server.url)
    expect(server.received).toBe(4)
  })

  test('a write that is never answered ends, with no deadline set', async () => {
    const clock = new VirtualClock()
    const server = await faulty({ script: () => 'hang' })
    const call = settled(create({ clock })(server.url, POST))
    await server.waitFor(1)
    await clock.advance(isAws ? 960_000 : 300_000)
    expect([outcomeOf(await call), server.received]).toEqual(['unknown', 1])
  })

  test('an inherited deadline reaches the server, and ends the call and its connection', async () => {
    const clock = new VirtualClock()
    let arrive
    const arrived = new Promise((resolve) => (arrive = resolve))
    const server = await serve(arrive)
    let call
    const send = () => (call = settled(client({ clock })(server.url)))
    policy({ clock }).retry(() => withDeadline(250, send))
    expect((await arrived).headers['request-timeout-ms']).toBe('250')
    await clock.advance(250)
    expect(giveUpOf(await call).reason).toBe('deadline')
    await expect.poll(() => arrived.then(({ socket }) => socket.destroyed), { timeout: 20_000 }).toBe(true)
  })

  test('an attempt that hangs is cut, and another follows', async () => {
    const clock = new VirtualClock()
    const server = await faulty({ script: ['hang'] })
    const call = client({ clock, attemptTimeoutMs: 100 })(server.url)
    await server.waitFor(1)
    await clock.advance(100)
    expect([(await call).status, server.received]).toEqual([200, 2])
  })

  test("the caller's signal ends a call that waits for its next attempt", async () => {
    const server = await faulty({ script: [503] })
    const caller = new AbortController()
    const results = []
    const backoff = () => setImmediate(() => caller.abort()) && 40_000
    const send = client({ backoff, onEvent: (event) => results.push(event.result) })
    expect((await settled(send(server.url, { signal: caller.signal }))).name).toMatch(/AbortError|CanceledError/)
    expect([results, server.received]).toEqual([['cancelled'], 1])
  })

  describe('a download', () => {
    async function download(options, init) {
      const clock = new VirtualClock()
      let source
      const server = await serve((_, response) => {
        source = response
        response.write('first ')
      })
      let onEvent
      const begun = new Promise((resolve) => (onEvent = resolve))
      const text = settled(create({ clock, onEvent, ...options })(server.url, init).then((response) => response.text()))
      await begun
      // Lets what has been written reach its reader.
      const flush = () => new Promise((resolve) => source.write('', () => setTimeout(resolve, 50)))
      await flush()
      return { clock, source, text, flush }
    }

    test('outlasts the default deadline', async () => {
      const { clock, source, text } = await download({})
      await clock.advance(60_000)
      source.end('last')
      expect(await text).toBe('first last')
    })

    test.each([{ deadlineMs: 500 }, { idleMs: 500 }])('is cut by %o', async (options) => {
      const { clock, source, text } = await download(options)
      await clock.advance(500)
      expect((await text).name).toBe('TimeoutError')
      await expect.poll(() => source.destroyed, { timeout: 20_000 }).toBe(true)
    })

    test('that trickles outlasts idleMs', async () => {
      const { clock, source, text, flush } = await download({ idleMs: 500 })
      for (let n = 0; n < 3; n++) {
        await clock.advance(300)
        source.write(`${n}`)
        await flush()
      }
      source.end()
      expect(await text).toBe('first 012')
    })

    test("is cut by the caller's signal", async () => {
      const caller = new AbortController()
      const { text } = await download({}, { signal: caller.signal })
      caller.abort()
      expect(await text).toBeInstanceOf(Error)
    })

    test('that breaks fails its read', async () => {
      const { source, text } = await download({})
      source.destroy()
      expect(await text).toBeInstanceOf(Error)
    })
  })

  test('a reader that is slow itself is not cut by idleMs', async () => {
    const clock = new VirtualClock()
    const server = await serve((_, response) => response.end(Buffer.alloc(4 << 20, 'x')))
    const response = await create({ clock, idleMs: 500 })(server.url, { streams: true })
    await new Promise((resolve) => setTimeout(resolve, 100))
    await clock.advance(5000)
    expect(await response.text()).toHaveLength(4 << 20)
  })

  test('bad options are refused', () => {
    expect(() => create({ retries: 1 })).toThrow(/Unknown option `retries`/)
    expect(() => create({ idleMs: 0 })).toThrow(/`idleMs` must be a number above 0/)
  })

  // The AWS SDK makes its own bodies and keys, reads its own errors, and follows no redirect.
  describe.skipIf(isAws)('by the rules of HTTP', () => {
    test.each([
      ['text', () => 'charge'],
      ['bytes', () => Buffer.from('charge')],
      ['a stream', () => Readable.from([Buffer.from('char'), Buffer.from('ge')])],
      ['a form', (data = new FormData()) => data.append('what', 'charge') ?? data],
    ])('a keyed POST of %s goes again with the same key and bytes', async (_, body) => {
      const server = await faulty({ script: ['drop', 503] })
      expect((await client({ idempotencyKey: true })(server.url, { method: 'POST', body: body() })).status).toBe(200)
      const sent = server.requests.map(({ body, headers }) => `${headers['idempotency-key']} ${body}`)
      expect(sent).toEqual(Array(3).fill(expect.stringMatching(/^[\da-f-]{36} .*charge/s)))
      expect(new Set(sent).size).toBe(1)
    })

    test.each([
      ['a stream', (chunks) => Readable.from(chunks)],
      ['a Blob', (chunks) => new Blob(chunks)],
    ])('an upload of %s that keeps moving may take over five minutes', async (_, bodyOf) => {
      const clock = new VirtualClock()
      const { url } = await serve(async (request, response) => {
        let bytes = 0
        // More than the sockets' buffers hold is read between one wait and the next.
        const waitsAt = [0, 20 << 20]
        for await (const { length } of request) {
          if (bytes >= waitsAt[0]) await clock.advance(200_000).then(() => waitsAt.shift())
          bytes += length
        }
        response.end(`${bytes}`)
      })
      const body = bodyOf(Array(24).fill(Buffer.alloc(1 << 20)))
      // While it may follow a redirect, axios takes the whole body into memory at once.
      const response = await create({ clock })(url, { method: 'POST', body, maxRedirects: 0 })
      expect([await response.text(), clock.now()]).toEqual([`${24 << 20}`, 400_000])
    })

    test('a request may give its own Content-Length', async () => {
      const server = await faulty()
      await client()(server.url, { ...POST, headers: { 'Content-Length': '6' } })
      expect(headersOf(server, 'content-length')).toEqual(['6'])
    })

    test('a stream past maxReplayBytes arrives whole, once', async () => {
      const server = await faulty({ script: [503] })
      const body = Readable.from(Array(40).fill(Buffer.alloc(50_000)))
      expect((await client({ maxReplayBytes: 1000 })(server.url, { method: 'PUT', body })).status).toBe(503)
      expect(server.requests.map(({ bytes }) => bytes)).toEqual([2_000_000])
    })

    test("the caller's own key is kept, and headers of the last hop are not", async () => {
      const server = await faulty({ script: ['drop'] })
      await client()(server.url, { ...POST, headers: { 'Idempotency-Key': 'k', 'Request-Attempt': '7' } })
      expect(headersOf(server, 'idempotency-key')).toEqual(['k', 'k'])
      expect(headersOf(server, 'request-attempt')).toEqual([undefined, '2'])
    })

    test('retryOn may read the body, which the caller still gets whole', async () => {
      const bodies = ['{"code":"busy"}', '{"code":"wrong"}']
      const server = await serve((_, response) => response.writeHead(400).end(bodies.shift()))
      const retryOn = async (response) => (await response.json()).code === 'busy'
      expect(await (await client({ retryOn })(server.url)).text()).toBe('{"code":"wrong"}')
    })

    test.each([0, 65_536, 65_537, 1 << 20])('retryOn gets a body of %i bytes only if it is small', async (size) => {
      let received = 0
      const server = await serve((_, response) => response.writeHead(503).end(Buffer.alloc(size, `${++received}`)))
      const retryOn = async (response) => (await response.text()).length !== size
      const text = await (await client({ retryOn, attempts: 2 })(server.url)).text()
      expect(text === (size > 65_536 ? '2' : '1').repeat(size)).toBe(true)
    })

    test('a retryOn that throws ends the call with its error', async () => {
      const server = await faulty({ script: [503] })
      const error = await settled(client({ retryOn: () => Promise.reject(new Error('bug')) })(server.url))
      expect((error.cause ?? error).message).toBe('bug')
    })

    test('discarded answers leave no socket open, and small ones keep theirs', async () => {
      const sockets = []
      const server = await serve((request, response) => {
        const isLarge = sockets.push(request.socket) <= 5
        response.writeHead(sockets.length > 20 ? 200 : 503).end(Buffer.alloc(isLarge ? 1 << 20 : 20_000))
      })
      expect((await client({ attempts: 21, breaker: false, backoff: () => 5 })(server.url)).status).toBe(200)
      await expect.poll(() => sockets.slice(0, 5).every((each) => each.destroyed), { timeout: 20_000 }).toBe(true)
      expect(new Set(sockets.slice(5)).size).toBeLessThanOrEqual(8)
    })

    test.skipIf(name.includes('global'))('a POST whose redirect fails is not sent again', async () => {
      const [closed, refusing] = [await closedServer(), await faulty({ script: () => 401 })]
      for (const { url } of [closed, refusing]) {
        let received = 0
        const origin = await serve((_, response) => ++received && response.writeHead(303, { location: url }).end())
        await settled(client({ retryOn: () => 'refused' })(origin.url, POST))
        expect(received).toBe(1)
      }
    })
  })
})
