import { once } from 'node:events'
import { Readable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import * as grpc from '@grpc/grpc-js'
import { describe, expect, onTestFinished, test } from 'vitest'
import { many, settled } from '../../../test/support/engine.ts'
import {
  ECHO_HANDLERS,
  Echo,
  failing,
  grpcClient,
  metadata,
  STOCK_RETRIES,
  serveGrpc,
  unary,
} from '../../../test/support/grpc.ts'
import { freePort } from '../../../test/support/programs.ts'
import { startRelay } from '../../../test/support/relay.ts'
import { latch, until } from '../../../test/support/waiting.ts'
import { retryInterceptor } from '../../grpc.ts'
import { outcomeOf, retry, timeLeft, withDeadline } from '../../index.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'

const { UNAVAILABLE, DEADLINE_EXCEEDED, CANCELLED, NOT_FOUND, ABORTED, INTERNAL } = grpc.status
const OPTIONS = { service: Echo.service, attempts: 3, backoff: () => 0 }
const down = failing(UNAVAILABLE)
const hang = () => {}
const everyMethod = (handler) => Object.fromEntries(Object.keys(ECHO_HANDLERS).map((method) => [method, handler]))

/** A handler that takes the steps in turn, and repeats the last. */
const inTurn =
  (...steps) =>
  (call, answer) =>
    (steps.length > 1 ? steps.shift() : steps[0])(call, answer)

function channelTo(address) {
  const channel = new grpc.Channel(address, grpc.credentials.createInsecure(), { 'grpc.enable_http_proxy': 0 })
  onTestFinished(() => channel.close())
  return channel
}

describe.each(["the client's channel", '`channels`'])('on %s', (kind) => {
  function connect(address, options, ...others) {
    const channels = kind === '`channels`' ? [channelTo(address)] : undefined
    return grpcClient(address, { interceptors: [...others, retryInterceptor({ ...OPTIONS, channels, ...options })] })
  }

  async function setUp(handlers, options) {
    const server = await serveGrpc(handlers)
    return { ...server, client: connect(server.address, options) }
  }

  test('a read is retried with its first bytes, and only the last attempt is seen', async () => {
    const withHeaders = (name, handler) => (call, answer) => {
      call.sendMetadata(metadata({ name }))
      handler(call, answer)
    }
    const Read = inTurn(withHeaders('lost', down), withHeaders('kept', ECHO_HANDLERS.Read))
    const { client, calls } = await setUp({ Read })
    const note = { text: 'first' }
    const answered = latch()
    const names = []
    client
      .Read(note, metadata({ user: 'a', 'request-attempt': '7' }), (_, answer) => answered.open(answer))
      .on('metadata', (headers) => names.push(...headers.get('name')))
    note.text = 'changed'
    expect([(await answered).text, names]).toEqual(['first', ['kept']])
    expect(calls.map(({ metadata }) => `${metadata.user} ${metadata['request-attempt']}`)).toEqual([
      'a undefined',
      'a 2',
    ])
  })

  test.each([
    ['Read', {}, {}, 3],
    ['Put', {}, {}, 3],
    ['Write', {}, {}, 1],
    ['Read', { service: undefined }, {}, 1],
    ['Write', { idempotent: true }, {}, 3],
    ['Write', { idempotent: ['Write'] }, {}, 3],
    ['Write', { idempotent: ['/test.Echo/Write'] }, {}, 3],
    ['Write', { idempotent: ['Upload'] }, {}, 1],
    ['Write', {}, { 'idempotency-key': 'k' }, 3],
    ['Write', { idempotencyKey: true }, {}, 3],
    ['Write', { retryOn: async () => 'refused' }, {}, 3],
    ['Read', { retryOn: ({ code }) => code !== UNAVAILABLE }, {}, 1],
  ])('%s with %j and metadata %j is sent %i times', async (method, options, sent, times) => {
    const { client, calls } = await setUp(everyMethod(down), options)
    await expect(unary(client, method, {}, metadata(sent))).rejects.toMatchObject({ code: 14, details: 'as planned' })
    expect(calls).toHaveLength(times)
    expect(new Set(calls.map(({ metadata }) => metadata['idempotency-key'])).size).toBe(1)
  })

  test('a write is sent again only if it never left', async () => {
    const nowhere = connect(`127.0.0.1:${await freePort()}`)
    const refused = await settled(unary(nowhere, 'Write'))
    expect([refused.code, refused.cause.attempts, outcomeOf(refused)]).toEqual([UNAVAILABLE, 3, 'not-sent'])

    // The very same status, passed on by a server that has acted.
    const { client, calls } = await setUp({ Write: (_, answer) => answer(refused) })
    const passedOn = await settled(unary(client, 'Write'))
    expect([passedOn.details, calls.length, outcomeOf(passedOn)]).toEqual([refused.details, 1, 'unknown'])
  })

  test('when the connection breaks, a read is sent again and a write is not, even by a retry around it', async () => {
    const cut = (call) => {
      link.target.cuts = () => {
        link.target.cuts = () => false
        return true
      }
      call.sendMetadata(metadata())
    }
    const { port, calls } = await serveGrpc({ Write: cut, Read: inTurn(cut, ECHO_HANDLERS.Read) })
    const link = await startRelay(port)
    onTestFinished(link.stop)
    const client = connect(`127.0.0.1:${link.port}`)
    await unary(client, 'Read')
    const error = await settled(retry(() => unary(client, 'Write'), { backoff: () => 0 }))
    expect([outcomeOf(error), calls.map(({ method }) => method)]).toEqual(['unknown', ['Read', 'Read', 'Write']])
  })

  test('a server-side stream is retried until its answer begins, and no longer', async () => {
    const halfway = (call) => call.write({ text: 'only' }, () => down(call))
    const { client, calls } = await setUp({ Download: inTurn(down, ECHO_HANDLERS.Download, halfway) })
    const notes = await client.Download({ count: 100 }).toArray()
    expect(notes.map(({ count }) => count)).toEqual([...Array(100).keys()])
    await expect(client.Download({}).toArray()).rejects.toMatchObject({ code: UNAVAILABLE })
    expect(calls).toHaveLength(3)
  })

  test.each([
    [undefined, { text: 'abcdefghij' }, 2],
    [40, { code: UNAVAILABLE }, 1],
  ])('an upload is replayed if it fits maxReplayBytes: %s', async (maxReplayBytes, result, times) => {
    const failLate = (call, answer) => call.resume().on('end', () => down(call, answer))
    const options = { idempotent: true, maxReplayBytes }
    const { client, calls } = await setUp({ Upload: inTurn(failLate, ECHO_HANDLERS.Upload) }, options)
    const answered = latch()
    const upload = client.Upload((error, note) => answered.open(error ?? note))
    await pipeline(Readable.from([...'abcdefghij'].map((text) => ({ text }))), upload)
    expect(await answered).toMatchObject(result)
    expect(calls).toHaveLength(times)
  })

  test('a two-way stream that is retried loses no message, and passes maxReplayBytes once it has begun', async () => {
    const failOnData = (call) => call.once('data', () => down(call))
    const { client } = await setUp(
      { Chat: inTurn(failOnData, ECHO_HANDLERS.Chat) },
      { idempotent: true, maxReplayBytes: 99 },
    )
    const chat = client.Chat()
    chat.write({ count: 0 })
    await once(chat, 'metadata')
    for (let count = 1; count < 200; count++) chat.write({ count })
    expect((await chat.end().toArray()).map(({ count }) => count)).toEqual([...Array(200).keys()])
  })

  test('a message that cannot be serialized fails at once', async () => {
    const { client, calls } = await setUp()
    const broken = () => {
      throw new Error('no such field')
    }
    const error = await settled(unary(client, 'makeUnaryRequest', '/test.Echo/Read', broken, broken, {}))
    expect([error.code, error.details, calls]).toEqual([INTERNAL, expect.stringContaining('no such field'), []])
  })
})

async function setUp(handlers, options, channel) {
  const server = await serveGrpc(handlers)
  const interceptor = retryInterceptor({ ...OPTIONS, ...options })
  return { ...server, interceptor, client: grpcClient(server.address, { interceptors: [interceptor], ...channel }) }
}

test.each([
  [NOT_FOUND, {}, undefined],
  [ABORTED, {}, undefined],
  [UNAVAILABLE, { 'grpc-retry-pushback-ms': '-1' }, 'retried-below'],
  [UNAVAILABLE, { 'grpc-retry-pushback-ms': '60000' }, 'retry-after'],
])('code %i with %j is not retried', async (code, trailers, reason) => {
  const { client, calls, address } = await setUp({ Read: failing(code, trailers) })
  const error = await settled(unary(client, 'Read'))
  expect([error.code, error.metadata.getMap(), error.cause?.reason]).toMatchObject([code, trailers, reason])
  // Nor by a policy around a client with no interceptor.
  await settled(retry(() => unary(grpcClient(address), 'Read')))
  expect(calls).toHaveLength(2)
})

test("grpc-js's own retries do not multiply ours", async () => {
  const { client, calls } = await setUp({ Read: down }, {}, STOCK_RETRIES)
  expect((await settled(unary(client, 'Read'))).cause.reason).toBe('retried-below')
  expect(calls).toHaveLength(4)
})

test('an open breaker refuses a call before it leaves, in a way that a stream can hear', async () => {
  const { client, calls, interceptor } = await setUp(everyMethod(down), {
    breaker: { failures: 3, holdMs: 0, cooldownMs: 1e6 },
    deadlineMs: 50_000,
    attempts: 1,
  })
  for (let n = 0; n < 3; n++) await settled(unary(client, 'Read'))
  const error = await settled(client.Download({}).toArray())
  expect([error.code, error.cause.reason, calls.length]).toEqual([UNAVAILABLE, 'breaker-open', 3])
  expect(interceptor.snapshot()).toMatchObject([{ name: 'test.Echo', breaker: 'open', active: 0 }])
  interceptor.reset()
  await settled(unary(client, 'Read'))
  expect(calls).toHaveLength(4)
})

test('one UNAVAILABLE server of two costs no idempotent call, and a closed one no write', async () => {
  const [bad, good] = await Promise.all([serveGrpc({ Read: down }), serveGrpc()])
  const between = (...addresses) =>
    grpcClient(good.address, {
      interceptors: [retryInterceptor({ service: Echo.service, channels: addresses.map(channelTo) })],
    })
  const client = between(bad.address, good.address)
  // More at once than the budget's reserve could pay for.
  for (let round = 0; round < 3; round++)
    expect((await many(100, () => unary(client, 'Read'))).filter(({ code }) => code)).toEqual([])
  expect(good.calls).toHaveLength(300)
  expect(bad.calls.length).toBeLessThan(100)

  const writer = between(`127.0.0.1:${await freePort()}`, good.address)
  expect((await many(20, () => unary(writer, 'Write'))).filter(({ code }) => code)).toEqual([])
  expect(good.calls).toHaveLength(320)
})

test('a read fails over from a server that is shut down under it', async () => {
  const doomed = await serveGrpc({ Read: () => doomed.server.forceShutdown() })
  const spare = await serveGrpc()
  const channels = [doomed.address, spare.address].map(channelTo)
  await unary(grpcClient(spare.address, { interceptors: [retryInterceptor({ ...OPTIONS, channels })] }), 'Read')
  expect([doomed.calls.length, spare.calls.length]).toEqual([1, 1])
})

test("the server is told the shortest deadline, and a call's own replaces the default", async () => {
  const tell = (call, answer) => answer(null, { text: `${Math.ceil((call.getDeadline() - Date.now() - 50) / 10_000)}` })
  const { client } = await setUp({ Read: tell, Write: tell })
  const tens = async (method, ms) =>
    (await unary(client, method, {}, ms ? { deadline: new Date(Date.now() + ms) } : {})).text
  expect([await tens('Read'), await tens('Write'), await tens('Read', 60_000)]).toEqual(['1', 'Infinity', '6'])
  expect(await withDeadline(30_000, () => tens('Read', 60_000))).toBe('3')
})

test("a call's own deadline lets it stay silent for more than five minutes", async () => {
  const clock = new VirtualClock()
  const arrived = latch()
  const { client } = await setUp({ Write: (_, answer) => arrived.open(answer) }, { clock })
  const reply = settled(unary(client, 'Write', {}, { deadline: new Date(Date.now() + 1_200_000) }))
  const answer = await arrived
  await clock.advance(600_000)
  answer(null, { text: 'done' })
  expect(await reply).toMatchObject({ text: 'done' })
})

test("a callback runs in its caller's deadline, whichever call opened the connection", async () => {
  const { client } = await setUp()
  const leftAfter = (ms) => withDeadline(ms, () => new Promise((resolve) => client.Read({}, () => resolve(timeLeft()))))
  const left = await Promise.all([leftAfter(100_000), leftAfter(200_000)])
  expect(left.map((ms) => Math.ceil(ms / 100_000))).toEqual([1, 2])
})

test.each([
  ['Read', 2],
  ['Put', 1],
])('%s that times out is cancelled, and sent %i times', async (method, times) => {
  const clock = new VirtualClock()
  let cancelled = 0
  const handler = (call) => call.on('cancelled', () => cancelled++)
  const { client, calls } = await setUp(everyMethod(handler), {
    clock,
    attempts: 2,
    deadlineMs: 1e6,
    attemptTimeoutMs: 50_000,
  })
  const error = settled(unary(client, method))
  for (let sent = 1; sent <= times; sent++) {
    await until(() => expect(calls).toHaveLength(sent))
    await clock.advance(50_010)
  }
  expect([(await error).code, outcomeOf(await error)]).toEqual([DEADLINE_EXCEEDED, 'unknown'])
  await until(() => expect(cancelled).toBe(times))
})

test.each([
  [{}, 'OK'],
  [{ deadlineMs: 50_000 }, 'DEADLINE_EXCEEDED'],
  [{ idleMs: 50_000 }, 'DEADLINE_EXCEEDED'],
])('a stream that is silent before and after its first message, with %j, ends %s', async (options, name) => {
  const clock = new VirtualClock()
  const opened = latch()
  const { client } = await setUp({ Download: opened.open }, { clock, ...options })
  const download = client.Download({}).on('error', () => {})
  const ended = new Promise((resolve) => download.on('status', resolve))
  const call = await opened
  await clock.advance(20_000)
  call.write({})
  await once(download, 'data')
  await clock.advance(60_000)
  call.end()
  expect(grpc.status[(await ended).code]).toBe(name)
})

test('cancelling ends a call in flight, between attempts and through its parent', async () => {
  const clock = new VirtualClock()
  const { client, calls, interceptor } = await setUp({ Write: hang, Read: down }, { clock, backoff: () => 1000 })
  const codeAfter = async (method, active, cancel, options = {}) => {
    const ended = latch()
    const sent = calls.length + 1
    const call = client[method]({}, options, ended.open)
    await until(() => expect([calls.length, interceptor.snapshot()[0].active]).toEqual([sent, active]))
    cancel(call)
    await clock.advance(2000)
    return (await ended).code
  }
  expect(await codeAfter('Write', 1, (call) => call.cancel())).toBe(CANCELLED)
  expect(await codeAfter('Read', 0, (call) => call.cancel())).toBe(CANCELLED)
  const parent = { cancelled: false, on() {}, getDeadline: () => Infinity }
  expect(await codeAfter('Read', 0, () => Object.assign(parent, { cancelled: true }), { parent })).toBe(CANCELLED)
  expect([calls.length, interceptor.snapshot()[0].active]).toEqual([3, 0])
})

test('an interceptor before it runs once, and one after it for each attempt', async () => {
  const { address, calls } = await serveGrpc({ Read: inTurn(down, ECHO_HANDLERS.Read) })
  let count = 0
  const stamping = (name) => (options, next) =>
    new grpc.InterceptingCall(next(options), {
      start(sent, listener, proceed) {
        sent.add(name, `${++count}`)
        setImmediate(proceed, sent, listener)
      },
    })
  const client = grpcClient(address, {
    interceptors: [stamping('outer'), retryInterceptor(OPTIONS), stamping('inner')],
  })
  expect((await unary(client, 'Read', { text: 'a' })).text).toBe('a')
  expect(calls.map(({ metadata }) => metadata.outer + metadata.inner)).toEqual(['12', '13'])
})

test.each([
  [{ service: Echo }, /`service` must be a service definition/],
  [{ service: Echo.service, idempotent: ['write'] }, /lists 'write', which is not in `service`/],
  [{ idempotent: 'Write' }, /`idempotent` must be true, false or a list/],
  [{ channels: [] }, /`channels` must be a list of one or more/],
  [{ channels: ['localhost:1'] }, /`channels` must be/],
  [{ retries: 3 }, /Unknown option `retries`/],
  [{ method_definition: {} }, /Call it first/],
])('bad options are refused: %#', (options, message) => {
  expect(() => retryInterceptor(options)).toThrow(message)
})
