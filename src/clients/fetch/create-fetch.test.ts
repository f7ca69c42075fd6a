import { getEventListeners } from 'node:events'
import { afterEach, describe, expect, test, vi } from 'vitest'
import { collectUntil, refused, settled, status } from '../../../test/support/engine.ts'
import { closedServer, faulty, serve } from '../../../test/support/http.ts'
import { createFetch, policy, retry, retryInfo, withDeadline, withoutRetries } from '../../index.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'

const backoff = () => 0
const POST = { method: 'POST', body: 'charge' }
const answer = (status, headers) => ({ kind: 'error', status, headers })
const headersOf = (server, name) => server.requests.map(({ headers }) => headers[name])
afterEach(() => vi.unstubAllGlobals())

describe('as a drop-in', () => {
  test.each([
    ['string', (url) => url],
    ['URL', (url) => new URL(url)],
    ['Request', (url) => new Request(url, { headers: { 'x-tenant': 'a' } })],
  ])('retries a GET given as a %s', async (kind, input) => {
    const server = await faulty({ script: [503, 'drop'] })
    const response = await createFetch({ backoff })(input(server.url))
    expect([response.status, await response.text(), response.url]).toEqual([200, 'ok', `${server.url}/`])
    expect(retryInfo(response)).toMatchObject({ name: server.url, result: 'success', attempts: 3, method: 'GET' })
    expect(headersOf(server, 'x-tenant')).toEqual(Array(3).fill(kind === 'Request' ? 'a' : undefined))
  })

  test('takes a Request as the options, as a proxy would pass one', async () => {
    const server = await faulty()
    await createFetch()(server.url, new Request('http://127.0.0.1/', { ...POST, headers: { 'x-tenant': 'a' } }))
    expect(server.requests).toMatchObject([{ method: 'POST', headers: { 'x-tenant': 'a' }, bytes: 6 }])
  })

  test("keeps a Request's referrer and its policy", async () => {
    const server = await faulty()
    await createFetch()(new Request(server.url, { referrer: `${server.url}/private`, referrerPolicy: 'origin' }))
    expect(headersOf(server, 'referer')).toEqual([`${server.url}/`])
  })

  test('rejects as fetch does on bad arguments', async () => {
    const fetch = createFetch()
    await expect(fetch('not a url')).rejects.toThrow(/Failed to parse URL/)
    await expect(fetch('http://127.0.0.1/', { body: 'x' })).rejects.toThrow(/GET\/HEAD/)
    await expect(fetch('http://127.0.0.1/', { idempotencyKey: '' })).rejects.toThrow(/idempotencyKey/)
    await expect(fetch('http://127.0.0.1/', { deadlineMs: 50 })).rejects.toThrow(/withDeadline/)
    expect(() => createFetch({ retries: 1 })).toThrow(/Unknown option `retries`/)
  })

  test('can replace the global fetch, and sees a mock installed later', async () => {
    const server = await faulty({ script: [503] })
    const ours = createFetch({ backoff })
    vi.stubGlobal('fetch', (input, init) => ours(input, init))
    expect((await fetch(server.url)).status).toBe(200)
    vi.stubGlobal('fetch', async () => new Response('mocked'))
    expect(await (await ours(server.url)).text()).toBe('mocked')
  })

  test('around another createFetch, only one of them retries', async () => {
    const server = await faulty({ script: () => 503 })
    await createFetch({ backoff, attempts: 3, fetch: createFetch({ backoff, attempts: 3 }) })(server.url)
    expect(server.received).toBe(3)
  })

  test('keeps one policy an origin, and a bounded number of them', async () => {
    const fetch = createFetch({ fetch: async () => new Response() })
    for (let n = 0; n < 1500; n++) await fetch(`http://${n % 2 ? 'busy' : `host-${n}`}.test/${n}`)
    for (let n = 0; n < 500; n++) await fetch(`http://other-${n}.test/`)
    expect(fetch.snapshot()).toHaveLength(1000)
    expect(fetch.snapshot().map(({ name }) => name)).toContain('http://busy.test')
  })
})

describe('answers', () => {
  test('the last response comes back, readable', async () => {
    const server = await serve((_, response) => response.writeHead(503).end('{"error":"down"}'))
    const response = await createFetch({ backoff })(server.url)
    expect([response.status, await response.json()]).toEqual([503, { error: 'down' }])
    expect(retryInfo(response)).toMatchObject({ reason: 'attempts', outcome: 'failed', attempts: 5 })
  })

  test('so does one whose retry the breaker then refuses', async () => {
    const server = await faulty({ script: () => 503 })
    const response = await createFetch({ backoff, breaker: { failures: 2, holdMs: 1, cooldownMs: 1e6 } })(server.url)
    expect([await response.text(), retryInfo(response).reason]).toEqual(['error 503', 'breaker-open'])
  })

  test.each([
    [500, {}, undefined],
    [404, {}, undefined],
    [409, { 'retry-after': '1' }, undefined],
    [503, { 'x-should-retry': 'false' }, 'retried-below'],
    [503, { 'retry-after': '1771404540' }, 'retry-after'],
  ])('%i %o comes back at once', async (status, headers, reason) => {
    const server = await faulty({ script: [answer(status, headers)] })
    const response = await createFetch()(server.url)
    expect([response.status, retryInfo(response).reason, server.received]).toEqual([status, reason, 1])
  })

  test.each(['-3', 'soon', '0'])('Retry-After: %s gets the ordinary backoff', async (value) => {
    const clock = new VirtualClock()
    const fetch = async () => new Response('', { status: 503, headers: { 'retry-after': value } })
    const response = await clock.run(createFetch({ clock, fetch, random: () => 0.5, attempts: 3 })('http://a.test/'))
    expect(retryInfo(response).history.map(({ waitedMs }) => waitedMs)).toEqual([0, 250, 500])
  })

  test('a keyed request that is still running is asked after at no cost', async () => {
    const server = await faulty({ script: Array(8).fill(answer(409, { 'retry-after': '0' })) })
    const fetch = createFetch({ backoff, attempts: 2, budget: { reserve: 0 } })
    expect((await fetch(server.url, { ...POST, idempotencyKey: true })).status).toBe(200)
    expect(new Set(headersOf(server, 'idempotency-key')).size).toBe(1)
  })

  test('retryOn sees the response', async () => {
    const server = await faulty({ script: [500] })
    const response = await createFetch({ backoff, retryOn: ({ status }) => status === 500 })(server.url)
    expect(response.status).toBe(200)
  })
})

describe('writes', () => {
  test.each(['POST', 'PATCH', 'MERGE'])('a keyless %s whose connection drops is sent once', async (method) => {
    const server = await faulty({ script: [200, 'drop'] })
    const fetch = createFetch({ backoff })
    await (await fetch(server.url)).text()
    expect(await settled(fetch(server.url, { ...POST, method }))).toMatchObject({
      reason: 'unsafe',
      outcome: 'unknown',
    })
    expect(server.received).toBe(2)
  })

  test('no response header makes one safe', async () => {
    const server = await faulty({ script: [answer(429, { 'x-should-retry': 'true', 'retry-after-ms': '1' })] })
    expect(retryInfo(await createFetch()(server.url, POST))).toMatchObject({ reason: 'unsafe', attempts: 1 })
  })

  test('one that never left is retried, and arrives once', async () => {
    const server = await closedServer()
    const retryOn = () => void server.play()
    const response = await createFetch({ backoff: () => 20, retryOn, attempts: Infinity })(server.url, POST)
    expect(retryInfo(response).attempts).toBeGreaterThan(1)
    expect(server.requests.map(({ body }) => `${body}`)).toEqual(['charge'])
  })

  test.each([
    [{}, { idempotent: true }],
    [{ idempotent: true }, {}],
    [{ idempotencyKey: true }, {}],
    [{}, { headers: { 'Idempotency-Key': 'k' } }],
    [{}, { method: 'put' }],
    [{}, { method: 'DELETE' }],
  ])('with %o and %o it is retried', async (options, init) => {
    const server = await faulty({ script: ['drop'] })
    expect((await createFetch({ backoff, ...options })(server.url, { ...POST, ...init })).status).toBe(200)
  })

  test.each([
    [{}, 1],
    [{ idempotencyKey: true }, 2],
  ])('a PUT that we timed out, with %o, is sent %i times', async (init, sent) => {
    const clock = new VirtualClock()
    const server = await faulty({ script: ['hang'] })
    const call = settled(createFetch({ clock, backoff, attemptTimeoutMs: 100 })(server.url, { method: 'PUT', ...init }))
    await server.waitFor(1)
    await clock.advance(100)
    await call
    expect(server.received).toBe(sent)
  })

  test('nor is a PUT sent again when the underlying fetch timed it out', async () => {
    const fetch = () => Promise.reject(new TypeError('fetch failed', { cause: { code: 'UND_ERR_HEADERS_TIMEOUT' } }))
    const error = await settled(createFetch({ backoff, fetch })('http://a.test/', { method: 'PUT' }))
    expect(error).toMatchObject({ reason: 'unsafe', outcome: 'unknown', attempts: 1 })
  })

  test('the default deadline does not cut one in flight, nor tell the server to', async () => {
    const clock = new VirtualClock()
    const server = await faulty({ clock, latencyMs: 60_000 })
    const call = createFetch({ clock })(server.url, POST)
    await server.waitFor(1)
    await clock.advance(60_000)
    expect([(await call).status, headersOf(server, 'request-timeout-ms')]).toEqual([200, [undefined]])
  })
})

describe('inside a retry that then fails', () => {
  async function run(init) {
    const server = await faulty()
    const fetch = createFetch()
    const error = await settled(
      policy({ backoff, attempts: 3 }).retry(async (context) => {
        await fetch(server.url, { ...POST, ...init(context) })
        throw refused()
      }),
    )
    return [server.received, error.reason, error.outcome]
  }

  test.each([
    ['no key', () => ({})],
    ['a key that we made up', () => ({ idempotencyKey: true })],
    ['a key that changes', () => ({ idempotencyKey: crypto.randomUUID() })],
  ])('a POST with %s is not sent again', async (_, init) => {
    expect(await run(init)).toEqual([1, 'unsafe', 'unknown'])
  })

  test.each([
    ['a fixed key', () => ({ idempotencyKey: 'order-1' })],
    ["the call's key", ({ idempotencyKey }) => ({ idempotencyKey })],
    ['PUT', () => ({ method: 'PUT' })],
  ])('one with %s is', async (_, init) => {
    expect(await run(init)).toEqual([3, 'attempts', 'unknown'])
  })

  test('a keyed write that went through is not reported as failed', async () => {
    const server = await faulty()
    const steps = () =>
      createFetch()(server.url, { ...POST, idempotencyKey: 'order-1' }).then(() => Promise.reject(status(503)))
    expect(await settled(policy({ backoff }).retry(steps))).toMatchObject({ reason: 'attempts', outcome: 'unknown' })
  })

  test('a second keyed write may follow the repeat of the first', async () => {
    const server = await faulty()
    const fetch = createFetch()
    const steps = async ({ attempt }) => {
      await fetch(server.url, { ...POST, idempotencyKey: 'reserve' })
      if (attempt === 1) throw refused()
      await fetch(server.url, { ...POST, idempotencyKey: 'charge' })
    }
    await retry(steps, { backoff })
    expect(headersOf(server, 'idempotency-key')).toEqual(['reserve', 'reserve', 'charge'])
  })

  test('a POST that never left does not stop the retry', async () => {
    const server = await closedServer()
    const fetch = createFetch()
    const send = async ({ attempt }) => {
      if (attempt === 2) await server.play()
      return withoutRetries(() => fetch(server.url, POST))
    }
    expect([(await retry(send, { backoff })).status, server.received]).toEqual([200, 1])
  })
})

describe('headers', () => {
  test('each attempt says its number and the time really left', async () => {
    const clock = new VirtualClock()
    const server = await faulty({ script: () => 'hang' })
    const call = settled(createFetch({ clock, backoff, deadlineMs: 250, attemptTimeoutMs: 100 })(server.url))
    for (const count of [1, 2, 3]) await server.waitFor(count).then(() => clock.advance(100))
    expect((await call).reason).toBe('deadline')
    expect(headersOf(server, 'request-timeout-ms')).toEqual(['100', '100', '50'])
    expect(headersOf(server, 'request-attempt')).toEqual([undefined, '2', '3'])
  })

  test("'here' tells the next hop to fail fast, but only on what it can repeat", async () => {
    const server = await faulty()
    const fetch = createFetch({ layer: 'here' })
    await fetch(server.url)
    await fetch(server.url, POST)
    await withoutRetries(() => createFetch()(server.url))
    await createFetch()(server.url, { headers: { 'request-retry': 'none' } })
    expect(headersOf(server, 'request-retry')).toEqual(['none', undefined, 'none', undefined])
  })

  test('none is added to a request that Next.js caches', async () => {
    const server = await faulty()
    await createFetch()(server.url, { next: { revalidate: 60 } })
    expect(headersOf(server, 'request-timeout-ms')).toEqual([undefined])
  })
})

describe('response bodies', () => {
  async function streaming() {
    const responses = []
    const server = await serve((_, response) => responses.push(response) && response.write('first '))
    return { ...server, responses }
  }

  test('a reset fails the read, and no second response is spliced on', async () => {
    const { url, responses } = await streaming()
    const response = await createFetch({ backoff })(url)
    responses[0].destroy()
    await expect(response.text()).rejects.toThrow('terminated')
    expect(responses).toHaveLength(1)
  })

  test('the default deadline and the attempt timeout leave a download alone', async () => {
    const clock = new VirtualClock()
    const { url, responses } = await streaming()
    const response = await createFetch({ clock, attemptTimeoutMs: 100 })(url)
    await clock.advance(3_600_000)
    responses[0].end('last')
    expect(await response.text()).toBe('first last')
  })

  test.each([
    ['its own', (clock, url) => createFetch({ clock, deadlineMs: 500 })(url)],
    [
      'an inherited one',
      (clock, url) => policy({ clock }).retry(() => withDeadline(500, () => createFetch({ clock })(url))),
    ],
  ])('a deadline that the user set cuts it: %s', async (_, send) => {
    const clock = new VirtualClock()
    const text = settled((await send(clock, (await streaming()).url)).text())
    await clock.advance(500)
    expect((await text).name).toBe('TimeoutError')
  })

  test.each([
    ['the options', (url, signal) => createFetch()(url, { signal })],
    ['a Request', (url, signal) => createFetch()(new Request(url, { signal }))],
  ])("the caller's signal in %s still cuts it, after a garbage collection too", async (_, send) => {
    const controller = new AbortController()
    const reader = (await send((await streaming()).url, controller.signal)).body.getReader()
    await reader.read()
    let rounds = 0
    await collectUntil(() => rounds++ > 3)
    controller.abort(new Error('stop'))
    await expect(reader.read()).rejects.toThrow('stop')
  })

  test('a long-lived signal keeps no response, read or unread', async () => {
    const { signal } = new AbortController()
    const fetch = createFetch({ fetch: async () => new Response('ok'), deadlineMs: 3_600_000 })
    const use = async (n) => void (await fetch('http://a.test/', { signal }).then((each) => n % 2 && each.text()))
    for (let n = 0; n < 2000; n++) await use(n)
    expect(getEventListeners(signal, 'abort').length).toBeLessThanOrEqual(1)
    expect(await collectUntil(() => getEventListeners(signal, 'abort').length === 0)).toBe(true)
  })

  test('nor does a signal whose own listener refers to the response', async () => {
    const fetch = createFetch({ fetch: async () => new Response('ok') })
    const use = async ({ signal }) => {
      const response = await fetch('http://a.test/', { signal })
      signal.addEventListener('abort', () => response.status)
      return new WeakRef(response)
    }
    const kept = await use(new AbortController())
    expect(await collectUntil(() => gc() ?? !kept.deref())).toBe(true)
  })

  test('nor the deadline of an enclosing call that has ended', async () => {
    const fetch = createFetch({ fetch: async () => new Response('ok') })
    const kept = new WeakRef(await policy({ deadlineMs: 300 }).retry(() => fetch('http://a.test/')))
    expect(await collectUntil(() => gc() ?? !kept.deref())).toBe(true)
  })

  test.each([true, false])('no socket stays open for 20 discarded 1 MB answers (length given: %s)', async (sized) => {
    const sockets = []
    const server = await serve((request, response) => {
      if (sockets.length === 20) return response.end('ok')
      sockets.push(request.socket)
      response.writeHead(503, sized ? { 'content-length': 1 << 20 } : {}).end(Buffer.alloc(1 << 20))
    })
    const response = await createFetch({ backoff, attempts: 21, breaker: false, deadlineMs: 50_000 })(server.url)
    expect(await response.text()).toBe('ok')
    await expect.poll(() => sockets.filter((socket) => !socket.destroyed).length, { timeout: 30_000 }).toBe(0)
  })

  test('small ones are drained, so their connections are used again', async () => {
    const server = await serve((_, response) => response.writeHead(503).end(Buffer.alloc(30_000)))
    await createFetch({ backoff, attempts: 20, breaker: false, deadlineMs: 50_000 })(server.url)
    expect(server.connections).toBeLessThanOrEqual(4)
  })
})

test('a signal that a listener aborts as the call settles still cuts the body', async () => {
  const server = await serve((_, response) => response.write('never ends'))
  const caller = new AbortController()
  const response = await createFetch({ onEvent: () => caller.abort() })(server.url, { signal: caller.signal })
  await expect(response.text()).rejects.toMatchObject({ name: 'AbortError' })
})

test('a mock may answer with a string for a body', async () => {
  const clock = new VirtualClock()
  const mocked = { status: 200, headers: new Headers(), body: 'text' }
  expect(await createFetch({ clock, deadlineMs: 100, fetch: async () => mocked })('http://orders.test/')).toBe(mocked)
  await clock.advance(200)
})
