import { once } from 'node:events'
import * as grpc from '@grpc/grpc-js'
import { expect, test } from 'vitest'
import { settled } from '../../../test/support/engine.ts'
import {
  ECHO_HANDLERS,
  failing,
  grpcClient,
  metadata,
  STOCK_RETRIES,
  serveGrpc,
  unary,
} from '../../../test/support/grpc.ts'
import { latch, until } from '../../../test/support/waiting.ts'
import { guardInterceptor, liftDeadline, requestSignal } from '../../grpc.ts'
import { timeLeft } from '../../index.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'

const { UNAVAILABLE, DEADLINE_EXCEEDED, NOT_FOUND } = grpc.status
const PUSHBACK = 'grpc-retry-pushback-ms'
const within = (ms) => ({ deadline: Date.now() + ms })

async function setUp(handlers, options, channel) {
  const guard = guardInterceptor(options)
  const server = await serveGrpc(handlers, { interceptors: [guard] })
  const holds = (active, waiting) => until(() => expect(guard.snapshot()).toMatchObject({ active, waiting }))
  return { ...server, guard, holds, client: grpcClient(server.address, channel) }
}

test("every kind of handler has the shorter of its caller's deadline and the guard's", async () => {
  const seen = []
  const note = () => seen.push(Math.ceil((timeLeft() - 50) / 100_000))
  const noting = (method) => (call, answer) => {
    note()
    if (method === 'Upload') call.on('data', note).on('end', note)
    ECHO_HANDLERS[method](call, answer)
  }
  const handlers = Object.fromEntries(['Read', 'Download', 'Upload', 'Chat'].map((method) => [method, noting(method)]))
  const { client } = await setUp(handlers, { deadlineMs: 500_000 })
  await unary(client, 'Read', {}, within(100_000))
  await unary(client, 'Read', {}, within(900_000))
  await client.Download({ count: 2 }, metadata({ 'request-timeout-ms': '200000' })).toArray()
  await new Promise((resolve) => client.Upload(within(300_000), resolve).end({}))
  await client.Chat(within(400_000)).end({}).toArray()
  expect(seen).toEqual([1, 5, 2, 3, 3, 3, 4])
})

test('a call with too little time is refused before its handler', async () => {
  const { client, calls } = await setUp({}, { minMs: 60_000 })
  const error = await settled(unary(client, 'Read', {}, within(50_000)))
  expect([error.code, error.metadata.getMap(), calls]).toMatchObject([
    DEADLINE_EXCEEDED,
    { [PUSHBACK]: '-1', 'retry-later': 'true' },
    [],
  ])
  expect(error.details).toMatch(/less than 60000 ms left/)
})

test('calls past `concurrency` queue, and are shed with a pushback when their time runs out', async () => {
  const clock = new VirtualClock()
  const release = latch()
  const Write = (_, answer) => release.then(() => answer(null, {}))
  const { client, calls, holds } = await setUp({ Write }, { clock, concurrency: 1, deadlineMs: 1000 })
  const first = unary(client, 'Write')
  await holds(1, 0)
  const shed = settled(unary(client, 'Read'))
  await holds(1, 1)
  await clock.advance(1000)
  expect([(await shed).code, (await shed).metadata.getMap()]).toMatchObject([
    UNAVAILABLE,
    { overloaded: 'true', [PUSHBACK]: '1000' },
  ])

  const queued = client.Chat().end({ text: 'kept' }).toArray()
  await holds(1, 1)
  release.open()
  await first
  expect([(await queued)[0].text, calls.map(({ method }) => method)]).toEqual(['kept', ['Write', 'Chat']])
  await holds(0, 0)
})

test('a caller that leaves gives up its place in the queue, but its running handler keeps the slot', async () => {
  const [started, release] = [latch(), latch()]
  const Read = (_, answer) => {
    started.open(requestSignal())
    release.then(() => answer(null, {}))
  }
  const { client, calls, holds } = await setUp({ Read }, { concurrency: 1 })
  const running = client.Read({}, () => {})
  const signal = await started
  const queued = client.Read({}, () => {})
  await holds(1, 1)
  running.cancel()
  queued.cancel()
  await until(() => expect(signal.aborted).toBe(true))
  await holds(1, 0)
  release.open()
  await holds(0, 0)
  expect(calls).toHaveLength(1)
})

test('no slot is kept by a stream that has begun or was cancelled, or by a message that does not parse', async () => {
  const clock = new VirtualClock()
  let hasLeft = false
  const Upload = (call) =>
    call.on('cancelled', () => {
      hasLeft = true
    })
  const { client, holds } = await setUp({ Upload }, { clock, concurrency: 1 })
  const chat = client.Chat()
  chat.write({})
  await once(chat, 'data')
  await holds(0, 0)
  chat.end()

  const garbage = () => Buffer.of(0xff)
  await expect(unary(client, 'makeUnaryRequest', '/test.Echo/Read', garbage, garbage, {})).rejects.toThrow('INTERNAL')
  await holds(0, 0)

  const upload = client.Upload(() => {})
  await holds(1, 0)
  upload.cancel()
  await until(() => expect(hasLeft).toBe(true))
  await clock.advance(1000)
  await holds(0, 0)
})

test("a stock client's retries spend the budget, and stop when it is empty", async () => {
  const options = { clock: new VirtualClock(), budget: { reserve: 5, ratio: 0 } }
  const { client, calls } = await setUp({ Read: failing(UNAVAILABLE) }, options, STOCK_RETRIES)
  const totals = []
  for (let n = 0; n < 3; n++) await settled(unary(client, 'Read')).then(() => totals.push(calls.length))
  expect(totals).toEqual([4, 6, 7])
})

test('after a write the verdict is never, whatever the trailers that the handler passes on', async () => {
  const writeThen = (handler) => (call, answer) => {
    call.sendMetadata(metadata())
    liftDeadline()
    handler(call, answer)
  }
  const fromBelow = {
    [PUSHBACK]: '5',
    overloaded: 'true',
    'x-should-retry': 'false',
    'retry-later': 'true',
    own: 'kept',
  }
  const { client } = await setUp({
    Write: writeThen(failing(UNAVAILABLE, fromBelow)),
    Put: writeThen(failing(NOT_FOUND)),
  })
  const trailers = async (method) => (await settled(unary(client, method))).metadata.getMap()
  expect(await trailers('Write')).toEqual({
    [PUSHBACK]: '-1',
    'x-should-retry': 'false',
    'retry-later': 'false',
    own: 'kept',
  })
  expect(await trailers('Put')).toEqual({})
})

test('two guards share one scope, and charge a failure once', async () => {
  const options = { clock: new VirtualClock(), concurrency: 1 }
  const guards = [guardInterceptor({ ...options, budget: { reserve: 5 } }), guardInterceptor(options)]
  const { address } = await serveGrpc({ Read: failing(UNAVAILABLE) }, { interceptors: guards })
  await settled(unary(grpcClient(address), 'Read'))
  expect(guards.map((guard) => guard.snapshot())).toMatchObject([
    { budget: 4, active: 0 },
    { budget: 30, active: 0 },
  ])
})

test('it says so if it is listed without being called', () => {
  expect(() => guardInterceptor({ path: '/test.Echo/Read', requestDeserialize() {} })).toThrow(/Call it first/)
})
