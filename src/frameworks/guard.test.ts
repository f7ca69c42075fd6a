import { AsyncLocalStorage } from 'node:async_hooks'
import { once } from 'node:events'
import { Agent, request } from 'node:http'
import { PassThrough } from 'node:stream'
import { text } from 'node:stream/consumers'
import { beforeEach, describe, expect, test, vi } from 'vitest'
import { FRAMEWORKS } from '../../test/support/frameworks.ts'
import { faulty } from '../../test/support/http.ts'
import { latch } from '../../test/support/waiting.ts'
import { MAX_TIMER_MS } from '../base/clock.ts'
import { createFetch, detached, policy, timeLeft } from '../index.ts'
import { liftDeadline, requestSignal } from '../node.ts'
import { VirtualClock } from '../testing.ts'

const QUICK = { attempts: 3, backoff: { baseMs: 1 } }
const ABOVE = { headers: { 'request-retry': 'none' } }
const within = (ms: number | string) => ({ headers: { 'request-timeout-ms': `${ms}` } })
const until = (check: () => unknown) => vi.waitUntil(check, { timeout: 30_000, interval: 2 })
const reportTime = () => ({ body: `${timeLeft()}` })
const read = async (url: string, init?: RequestInit) => (await fetch(url, init)).text()

/** Sends a request, and gives a function that hangs up and waits until the server has noticed. */
async function callThenLeave({ url, server }, init = {}) {
  const arrived = once(server, 'request')
  const outgoing = request(url, { agent: false, ...init }).on('error', () => {})
  outgoing.end()
  const [{ socket }] = await arrived
  return async () => {
    outgoing.destroy()
    await new Promise((resolve) => socket.once('close', resolve))
  }
}

let clock: VirtualClock
beforeEach(() => {
  clock = new VirtualClock()
  // Hono and the node:http adapter print the errors that handlers throw.
  const quiet = vi.spyOn(console, 'error').mockImplementation(() => {})
  return () => quiet.mockRestore()
})

describe.each(FRAMEWORKS)('$name', ({ serve }) => {
  describe('deadlines', () => {
    test("takes the shorter of the caller's and its own, and imposes none by default", async () => {
      const bounded = await serve({ clock, deadlineMs: 2000 }, reportTime)
      expect(await read(bounded.url)).toBe('2000')
      expect(await read(bounded.url, within(300))).toBe('300')
      expect(await read(bounded.url, { headers: { 'grpc-timeout': '1S' } })).toBe('1000')
      for (const odd of [5000, 'soon', '-5', '1e3', 'Infinity', '9'.repeat(400), '']) {
        expect(await read(bounded.url, within(odd))).toBe('2000')
      }
      expect(await read((await serve({}, reportTime)).url)).toBe(`${MAX_TIMER_MS}`)
    })

    test('refuses a request with too little time before any work', async () => {
      const handler = vi.fn()
      const { url } = await serve({ clock }, handler)
      const response = await fetch(url, within(0))
      expect(response.status).toBe(504)
      expect(response.headers.get('content-type')).toMatch('application/problem+json')
      expect(await response.json()).toMatchObject({ status: 504, detail: expect.stringMatching('less than 1 ms') })
      expect(handler).not.toHaveBeenCalled()
    })

    test("a route's guard adds a minimum, and can shorten the deadline but not lengthen it", async () => {
      const { url } = await serve({ clock, deadlineMs: 1000 }, reportTime, { clock, minMs: 50, deadlineMs: 9000 })
      expect((await fetch(url, within(49))).status).toBe(504)
      expect(await read(url, within(50))).toBe('50')
      expect(await read(url)).toBe('1000')
      const tighter = await serve({ clock, deadlineMs: 1000 }, reportTime, { clock, deadlineMs: 200 })
      expect(await read(tighter.url)).toBe('200')
    })

    test('survives a body that arrives late, and stays with its own request on a shared connection', async () => {
      const { url, server } = await serve({ clock }, ({ json }) => ({ body: `${timeLeft()} ${JSON.stringify(json)}` }))
      const agent = new Agent({ keepAlive: true, maxSockets: 1 })
      const sockets = new Set()
      const post = async (headers = {}) => {
        const outgoing = request(url, {
          agent,
          method: 'POST',
          headers: { ...headers, 'content-type': 'application/json' },
        })
        outgoing.write('[1,')
        sockets.add((await once(server, 'request'))[0].socket)
        outgoing.end('2]')
        return text((await once(outgoing, 'response'))[0])
      }
      expect(await post(within(700).headers)).toBe('700 [1,2]')
      expect(await post()).toBe(`${MAX_TIMER_MS} [1,2]`)
      expect(await post(within(900).headers)).toBe('900 [1,2]')
      expect(sockets.size).toBe(1)
    })

    test('passes the time left on, and starts no read once it has run out', async () => {
      const below = await faulty({})
      const call = createFetch({ clock })
      const { url } = await serve({ clock }, async () => {
        await clock.advance(200)
        await call(below.url)
        await clock.advance(300)
        await call(below.url)
      })
      expect((await fetch(url, within(500))).status).toBe(504)
      expect(below.requests.map(({ headers }) => headers['request-timeout-ms'])).toEqual(['300'])
    })

    test('lets a series of writes finish after the deadline', async () => {
      const below = await faulty({})
      const call = createFetch({ clock })
      const { url } = await serve({ clock }, async () => {
        const signal = requestSignal()
        for (const step of ['reserve', 'charge', 'ship']) {
          await call(`${below.url}/${step}`, { method: 'POST', signal })
          await clock.advance(400)
        }
      })
      expect((await fetch(url, within(500))).status).toBe(200)
      expect(below.requests.map(({ path }) => path)).toEqual(['/reserve', '/charge', '/ship'])
    })

    test('detached work, and work that outlives the response, is free of it', async () => {
      const answered = latch()
      let later: Promise<number>
      const { url } = await serve({ clock }, () => {
        later = answered.then(timeLeft)
        return { body: `${detached(timeLeft)}` }
      })
      expect(await read(url, within(500))).toBe(`${MAX_TIMER_MS}`)
      answered.open()
      expect(await later).toBe(MAX_TIMER_MS)
    })
  })

  describe('the signal', () => {
    test('aborts at the deadline, and the error that escapes becomes a 504', async () => {
      const { url } = await serve({ clock }, async () => {
        const signal = requestSignal()
        await clock.advance(499)
        if (signal.aborted) return
        await clock.advance(1)
        signal.throwIfAborted()
      })
      expect((await fetch(url, within(500))).status).toBe(504)
    })

    test.each([false, true])('on a disconnect, with the deadline lifted: %s', async (lifted) => {
      const asked = latch<AbortSignal>()
      const service = await serve({ clock }, () => {
        asked.open(requestSignal())
        if (lifted) liftDeadline()
        return latch()
      })
      const leave = await callThenLeave(service)
      const signal = await asked
      expect(signal.aborted).toBe(false)
      await leave()
      expect(signal.aborted).toBe(!lifted)
    })
  })

  describe('one layer retries', () => {
    const lettingEscape = {
      'a RetryError': (url: string) =>
        policy(QUICK).retry(async () => {
          throw Object.assign(new Error('down'), { status: (await fetch(url)).status })
        }),
      'an error of its own': async (url: string) => {
        if (!(await createFetch(QUICK)(url)).ok) throw new Error('No luck')
      },
    }

    test.each(Object.keys(lettingEscape))('a handler that throws %s', async (kind) => {
      const below = await faulty({ script: () => 503 })
      const { url } = await serve({}, () => lettingEscape[kind](below.url))

      const nearest = await fetch(url)
      expect(nearest.status).toBe(kind === 'a RetryError' ? 503 : 500)
      expect([nearest.headers.get('x-should-retry'), below.received]).toEqual(['false', 3])

      const above = await fetch(url, ABOVE)
      expect([above.status, above.statusText]).toEqual([503, 'Service Unavailable'])
      expect([above.headers.get('x-should-retry'), below.received]).toEqual([null, 4])
    })

    test('a bug stays a 500, and a fallback stays a success', async () => {
      const below = await faulty({ script: () => 503 })
      const { url } = await serve({}, async ({ path }) => {
        if (path === '/bug') throw new TypeError('A bug')
        await createFetch(QUICK)(below.url)
      })
      expect((await fetch(`${url}/bug`, ABOVE)).status).toBe(500)
      const fallback = await fetch(url)
      expect([fallback.status, fallback.headers.get('x-should-retry')]).toEqual([200, null])
    })

    test('hands up the wait that a dependency asked for', async () => {
      const below = await faulty({ script: [{ kind: 'error', status: 429, headers: { 'retry-after': '7' } }] })
      const { url } = await serve({}, () => lettingEscape['an error of its own'](below.url))
      const response = await fetch(url, ABOVE)
      expect([response.status, response.headers.get('retry-after')]).toEqual([503, '7'])
    })

    test('forbids a retry once the handler has sent a write that would happen twice', async () => {
      const below = await faulty({})
      const { url } = await serve({}, async () => {
        await createFetch()(below.url, { method: 'POST' })
        return { status: 503 }
      })
      expect((await createFetch({ ...QUICK, layer: 'here' })(url)).status).toBe(503)
      expect(below.received).toBe(1)
    })

    test('stops inviting retries when the budget is empty, and pays once under two guards', async () => {
      const failing = ({ path }) => ({ status: 503, headers: path === '/own' ? { 'X-Should-Retry': 'true' } : {} })
      const { url } = await serve({ clock, budget: { ratio: 0, reserve: 2 } }, failing, { clock })
      const advice = []
      for (const path of ['/', '/', '/', '/own']) advice.push((await fetch(url + path)).headers.get('x-should-retry'))
      expect(advice).toEqual([null, null, 'false', 'true'])
    })

    test('shows its headers to browsers', async () => {
      const headers = { 'Access-Control-Expose-Headers': 'ETag', 'x-kept': 'yes' }
      const { url } = await serve({ budget: { ratio: 0, reserve: 0 } }, () => ({ status: 503, headers }))
      const origin = { origin: 'https://app.example' }
      const failed = await fetch(url, { headers: origin })
      expect(failed.headers.get('access-control-expose-headers')).toBe('ETag, x-should-retry, retry-later')
      expect(failed.headers.get('x-kept')).toBe('yes')
      const late = await fetch(url, { headers: { ...origin, ...within(0).headers } })
      expect(late.headers.get('access-control-expose-headers')).toBe('x-should-retry, retry-later')
    })
  })

  describe('concurrency', () => {
    /** One slot. A request to `/` holds it until `done` opens. */
    async function occupied(route?) {
      const done = latch<undefined>()
      const started: string[] = []
      const handler = ({ path }) => {
        started.push(path)
        return path === '/' ? done : reportTime()
      }
      const service = await serve({ clock, concurrency: route ? 5 : 1 }, handler, route)
      const leave = await callThenLeave(service)
      await until(() => started.length === 1)
      return { ...service, done, started, leave }
    }

    test('a queued request resumes with its own deadline and its own async context', async () => {
      const tracer = new AsyncLocalStorage<string>()
      const done = latch()
      const { url, server, snapshot } = await serve({ clock, concurrency: 1 }, async ({ path }) => {
        if (path === '/first') await done
        return { body: `${timeLeft()} ${tracer.getStore()}` }
      })
      const [listener] = server.listeners('request')
      server.removeAllListeners('request').on('request', (req, res) => tracer.run(req.url, () => listener(req, res)))
      const first = read(`${url}/first`, within(9000))
      await until(() => snapshot().active === 1)
      const second = read(`${url}/second`, within(1000))
      await until(() => snapshot().waiting === 1)
      await clock.advance(100)
      done.open()
      expect([await first, await second]).toEqual(['8900 /first', '900 /second'])
      expect(snapshot()).toMatchObject({ active: 0, waiting: 0 })
    })

    test('sheds a request that has waited too long', async () => {
      const { url, snapshot, started } = await occupied()
      const shed = fetch(`${url}/late`, within(1000))
      await until(() => snapshot().waiting === 1)
      await clock.advance(900)
      const { status, headers } = await shed
      expect([status, headers.get('overloaded'), headers.get('retry-after')]).toEqual([503, 'true', '1'])
      expect(started).toEqual(['/'])
    })

    test('holds a slot until the work ends, though its client has left', async () => {
      const { snapshot, done, leave } = await occupied()
      await leave()
      await clock.advance(5000)
      expect(snapshot().active).toBe(1)
      done.open(undefined)
      await until(() => snapshot().active === 0)
    })

    test('never starts a queued request whose client has left', async () => {
      const service = await occupied()
      const leave = await callThenLeave({ ...service, url: `${service.url}/gone` })
      await until(() => service.snapshot().waiting === 1)
      await leave()
      expect(service.snapshot().waiting).toBe(0)
      service.done.open(undefined)
      await read(`${service.url}/next`)
      expect(service.started).toEqual(['/', '/next'])
    })

    test('takes the slot back from a handler that never answers, once only', async () => {
      const { url, snapshot, done } = await occupied()
      await clock.advance(29_999)
      expect(snapshot().active).toBe(1)
      await clock.advance(1)
      expect(snapshot().active).toBe(0)
      done.open(undefined)
      await read(`${url}/next`)
      expect(snapshot().active).toBe(0)
    })

    test('frees the slot when the handler throws', async () => {
      const { url, snapshot } = await serve({ clock, concurrency: 1 }, () => Promise.reject(new Error('A bug')))
      for (let n = 0; n < 3; n++) expect((await fetch(url)).status).toBe(500)
      expect(snapshot().active).toBe(0)
    })

    test('a stream gives up its slot and outlives the deadline', async () => {
      const body = new PassThrough()
      const { url, snapshot } = await serve({ clock, concurrency: 1 }, () => ({ body }))
      body.write('first ')
      const response = await fetch(url, within(500))
      expect(snapshot().active).toBe(0)
      await clock.advance(3_600_000)
      body.end('last')
      expect(await response.text()).toBe('first last')
    })

    test('frees the slot soon after an upload is cut off', async () => {
      const service = await serve({ clock, concurrency: 1 }, () => undefined)
      const headers = { 'content-type': 'application/json', 'content-length': 100 }
      await (await callThenLeave(service, { method: 'POST', headers }))()
      await clock.advance(1000)
      await until(() => service.snapshot().active === 0)
    })

    test("a route's own limit queues inside the application's", async () => {
      const { url, snapshot, routeSnapshot, done } = await occupied({ clock, concurrency: 1 })
      const [shed, served] = [fetch(`${url}/shed`, within(100)), read(`${url}/served`)]
      await until(() => routeSnapshot().waiting === 2)
      await clock.advance(100)
      expect((await shed).status).toBe(503)
      done.open(undefined)
      expect(await served).toBe(`${MAX_TIMER_MS}`)
      expect([snapshot().active, routeSnapshot().active]).toEqual([0, 0])
    })
  })
})
