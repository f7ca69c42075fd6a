import { Readable } from 'node:stream'
import { describe, expect, test } from 'vitest'
import { settled } from '../../../test/support/engine.ts'
import { faulty, serve } from '../../../test/support/http.ts'
import { createFetch, retryInfo } from '../../index.ts'

const backoff = () => 0
const bytes = (text) => new TextEncoder().encode(text)

function form() {
  const data = new FormData()
  data.append('a "b"\nc', 'line\nbreak é')
  data.append('file', new Blob([Uint8Array.of(0, 255, 10)], { type: 'image/png' }), 'x"y.png')
  data.append('plain', new Blob(['z']))
  return data
}
async function* chunks() {
  yield bytes('he')
  yield bytes('llo')
}

const BODIES = {
  string: () => 'héllo',
  bytes: () => Buffer.from('..hello').subarray(2),
  ArrayBuffer: () => bytes('hello').buffer,
  Blob: () => new Blob(['hello'], { type: 'text/x-greeting' }),
  URLSearchParams: () => new URLSearchParams({ a: 'b c' }),
  FormData: form,
  'web stream': () => ReadableStream.from(chunks()),
  'Node stream': () => Readable.from(['he', 'llo']),
  'async iterator': chunks,
}

/** A request as the server saw it, with any multipart boundary made the same. */
function seen({ headers, body }) {
  const boundary = headers['content-type']?.split('boundary=')[1]
  const plain = (text) => (boundary ? text.replaceAll(boundary, 'B') : text)
  return [plain(headers['content-type']), 'content-length' in headers, plain(body.toString('latin1'))]
}

describe.each([
  ['in the options', (url, init) => [url, { ...init, idempotencyKey: true }]],
  ['in a prebuilt Request', (url, init) => [new Request(url, init), { idempotencyKey: true }]],
])('a body %s', (_, build) => {
  test.each(Object.keys(BODIES))('%s: as plain fetch sends it, and the same bytes and key again', async (kind) => {
    const server = await faulty({ script: [200, 503] })
    const send = (fetch) => fetch(...build(server.url, { method: 'POST', body: BODIES[kind](), duplex: 'half' }))
    await send(fetch)
    expect((await send(createFetch({ backoff }))).status).toBe(200)
    const [plain, first, second] = server.requests
    expect(seen(first)).toEqual(seen(plain))
    expect(second.body).toEqual(first.body)
    expect(first.headers['idempotency-key']).toHaveLength(36)
    expect(second.headers).toMatchObject({ 'idempotency-key': first.headers['idempotency-key'] })
  })
})

test('changing a buffer after the call changes nothing', async () => {
  const server = await faulty({ script: [503] })
  const body = bytes('hello')
  const call = createFetch({ backoff })(server.url, { method: 'PUT', body })
  body.fill(0)
  await call
  expect(server.requests.map((request) => `${request.body}`)).toEqual(['hello', 'hello'])
})

test('a used Request or a locked stream is refused, never sent empty', async () => {
  const server = await faulty()
  const request = new Request(server.url, { method: 'PUT', body: 'x' })
  await request.text()
  await expect(createFetch()(request)).rejects.toThrow(/already been used/)
  const body = ReadableStream.from(chunks())
  body.getReader()
  await expect(createFetch()(server.url, { method: 'PUT', body })).rejects.toThrow(/locked/)
  expect(server.received).toBe(0)
})

test('a stream that was refused half way is sent again whole', async () => {
  let resume
  const retried = new Promise((resolve) => {
    resume = resolve
  })
  const server = await serve(async (request, response) => {
    if (!request.headers['request-attempt']) return response.writeHead(503).end()
    resume()
    response.end(Buffer.concat(await request.toArray()))
  })
  async function* body() {
    yield 'before '
    yield ''
    await retried
    yield 'after'
  }
  const response = await createFetch({ backoff })(server.url, { method: 'PUT', body: body() })
  expect(await response.text()).toBe('before after')
})

test('past the cap a stream goes out in constant memory and is not retried', async () => {
  const server = await faulty({ script: [503] })
  const megabytes = 200
  let peak = 0
  gc()
  const before = process.memoryUsage().arrayBuffers
  async function* body() {
    for (let n = 0; n < megabytes; n++) {
      if (n % 50 === 49) {
        gc()
        gc()
        peak = Math.max(peak, process.memoryUsage().arrayBuffers - before)
      }
      yield new Uint8Array(1 << 20)
    }
  }
  const response = await createFetch({ backoff })(server.url, { method: 'PUT', body: body() })
  expect([response.status, retryInfo(response).reason]).toEqual([503, 'unsafe'])
  expect(server.requests.map((request) => request.bytes)).toEqual([megabytes << 20])
  expect(peak).toBeLessThan(50 << 20)
})

test("a source that breaks is the caller's failure, and is not retried", async () => {
  const server = await faulty()
  const broken = Object.assign(new Error('source'), { code: 'ECONNRESET' })
  async function* body() {
    yield 'half'
    throw broken
  }
  const error = await settled(createFetch({ backoff })(server.url, { method: 'PUT', body: body() }))
  expect([error.cause, server.requests]).toEqual([broken, []])
})

test('a call that fails lets go of its source', async () => {
  const server = await faulty()
  const controller = new AbortController()
  const cancelled = new Promise((cancel) => {
    const body = new ReadableStream({ pull: (stream) => controller.abort(stream.enqueue(bytes('x'))), cancel })
    settled(createFetch()(server.url, { method: 'PUT', body, signal: controller.signal }))
  })
  await expect(cancelled).resolves.toBeUndefined()
})

test.each([
  ['web', () => new Blob(['report']).stream()],
  ['Node', () => Readable.from([Buffer.from('report')])],
])('a %s stream that has been read is refused, never sent empty', async (_, open) => {
  const server = await faulty()
  const init = { method: 'PUT', body: open(), duplex: 'half' }
  await createFetch()(server.url, init)
  await expect(createFetch()(server.url, init)).rejects.toThrow(/already been read/)
  expect(server.requests.map(({ bytes }) => bytes)).toEqual([6])
})

test('a stream of objects is refused, never sent empty', async () => {
  const server = await faulty()
  const error = await settled(createFetch()(server.url, { method: 'PUT', body: Readable.from([{ id: 1 }]) }))
  expect(error.cause.message).toMatch(/bytes or strings/)
})
