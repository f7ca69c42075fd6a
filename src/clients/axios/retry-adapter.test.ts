// What is axios's own. The rules that it shares with the other clients are tested in http/clients.test.ts.
import { createReadStream } from 'node:fs'
import { Agent } from 'node:http'
import { createRequire } from 'node:module'
import { gzipSync } from 'node:zlib'
import axios from 'axios'
import NodeForm from 'form-data'
import { expect, test } from 'vitest'
import { settled } from '../../../test/support/engine.ts'
import { closedServer, faulty, serve } from '../../../test/support/http.ts'
import { retryAdapter } from '../../axios.ts'
import { RetryError, retryInfo } from '../../index.ts'
import { VirtualClock } from '../../lab/virtual-clock.ts'

const create = (options, config, from = axios) =>
  from.create({ adapter: retryAdapter({ backoff: () => 0, ...options }), proxy: false, ...config })

test.each([
  [{}, '\uFEFF{"a":"é"}'],
  [{}, ''],
  [{ responseType: 'arraybuffer' }, 'é'.repeat(100_000)],
  [{ responseType: 'text', responseEncoding: 'latin1' }, 'é'],
  [{ method: 'HEAD' }, 'unseen'],
  [{ maxContentLength: 5 }, 'too long'],
])('with %o a response is what bare axios gives', async (config, body) => {
  const { url } = await serve((_, response) => response.setHeader('content-encoding', 'gzip').end(gzipSync(body)))
  const seen = async (api) => {
    const { data, status, code, message } = await settled(api({ url, proxy: false, ...config }))
    return { data, status: code ? undefined : status, code, message }
  }
  expect(await seen(create())).toEqual(await seen(axios))
})

test('validateStatus decides between a response and an error, after the retries', async () => {
  const server = await faulty({ script: () => 503 })
  const error = await settled(create({ attempts: 2 }).get(server.url))
  expect(error).toMatchObject({ code: 'ERR_BAD_RESPONSE', response: { status: 503, data: 'error 503' } })
  const response = await create({ attempts: 2 }).get(server.url, { validateStatus: null })
  expect([retryInfo(response).reason, server.received]).toEqual(['attempts', 4])
})

test.each([
  ['import', axios],
  ['require', createRequire(import.meta.url)('axios')],
])('giving up is an AxiosError to a caller that used %s, and its config can be sent again', async (_, from) => {
  const server = await closedServer({ body: '{"a":1}' })
  const api = create({ breaker: false }, {}, from)
  const error = await settled(api.get(server.url))
  expect(error).toBeInstanceOf(from.AxiosError)
  expect([error.code, error.cause instanceof RetryError]).toEqual(['ECONNREFUSED', true])
  await server.play()
  expect((await api(error.config)).data).toEqual({ a: 1 })
  expect(server.requests[0].headers['request-attempt']).toBeUndefined()
})

test.each([
  ['postForm', (api, url) => api.postForm(url, { what: 'charge' })],
  [
    'form-data with a file',
    (api, url) => {
      const form = new NodeForm()
      form.append('what', 'charge')
      form.append('file', createReadStream(import.meta.filename))
      return api.post(url, form)
    },
  ],
])('%s is sent again whole, with its length', async (_, post) => {
  const server = await faulty({ script: [503] })
  await post(create({ idempotencyKey: true }), server.url)
  const [first, second] = server.requests
  expect([second.body, second.headers['content-length']]).toEqual([first.body, `${first.bytes}`])
  expect((await new Response(second.body, { headers: second.headers }).formData()).get('what')).toBe('charge')
})

test('a file that cannot be read fails the call with its own error', async () => {
  const server = await faulty()
  const error = await settled(create().put(server.url, createReadStream(`${import.meta.filename}.missing`)))
  expect([error.code, server.requests]).toEqual(['ENOENT', []])
})

test('an agent, a proxy and progress all work', async () => {
  const proxy = await faulty({ script: [503] })
  const httpAgent = new Agent({ keepAlive: true })
  const progress = {}
  await create().put('http://orders.test/1', 'charge', {
    httpAgent,
    proxy: { protocol: 'http', host: '127.0.0.1', port: proxy.port },
    onUploadProgress: ({ loaded }) => Object.assign(progress, { up: loaded }),
    onDownloadProgress: ({ loaded }) => Object.assign(progress, { down: loaded }),
  })
  expect(proxy.requests.map(({ path }) => path)).toEqual(Array(2).fill('http://orders.test/1'))
  await expect.poll(() => [progress, Object.keys(httpAgent.freeSockets).length]).toEqual([{ up: 6, down: 2 }, 1])
  httpAgent.destroy()
})

test('a request may have a key of its own, and each origin has its own policy', async () => {
  const [first, second] = [await faulty({ script: ['drop'] }), await faulty()]
  const adapter = retryAdapter({ backoff: () => 0 })
  const api = axios.create({ adapter, baseURL: `${first.url}/v1`, proxy: false })
  await api.post('/orders', {}, { idempotencyKey: 'k' })
  await api.get(second.url)
  expect(first.requests.map(({ headers }) => headers['idempotency-key'])).toEqual(['k', 'k'])
  expect(adapter.snapshot().map(({ name }) => name)).toEqual([first.url, second.url])
})

test('`timeout` limits each attempt, and a POST that meets it is not sent again', async () => {
  const server = await faulty({ script: () => 'hang' })
  const api = create({ attempts: 2 }, { timeout: 50 })
  const errors = await Promise.all([settled(api.get(server.url)), settled(api.post(server.url))])
  expect(errors.map(({ code, cause }) => `${code} ${cause.attempts}`)).toEqual(['ECONNABORTED 2', 'ECONNABORTED 1'])
})

test('onRetry keeps a header that is switched off, and changes to the key are ignored', async () => {
  const server = await faulty({ script: [503] })
  const api = create({ onRetry: ({ headers }) => headers.set('idempotency-key', 'other') })
  await api.post(server.url, {}, { idempotencyKey: 'k', headers: { 'User-Agent': false } })
  expect(server.requests[1].headers).toEqual({
    ...server.requests[0].headers,
    'request-attempt': '2',
    'request-timeout-ms': server.requests[1].headers['request-timeout-ms'],
  })
})

test('a cancel token ends the wait between attempts', async () => {
  const server = await faulty({ script: [503] })
  const { token, cancel } = axios.CancelToken.source()
  const backoff = () => setImmediate(cancel) && 9000
  expect(axios.isCancel(await settled(create({ backoff }).get(server.url, { cancelToken: token })))).toBe(true)
  expect(server.received).toBe(1)
})

test.each([
  ['get', 30_000],
  ['post', 400_000],
])('a timeout longer than the default limits holds for a %s', async (method, latencyMs) => {
  const clock = new VirtualClock()
  const server = await faulty({ clock, latencyMs })
  const call = create({ clock }, { timeout: 2 * latencyMs })[method](server.url)
  await server.waitFor(1)
  await clock.advance(latencyMs)
  expect((await call).status).toBe(200)
})

test("a call that waits for its next attempt leaves the agent's only socket to others", async () => {
  const clock = new VirtualClock()
  const ports = []
  const { url } = await serve(({ socket }, response) =>
    response.writeHead(ports.push(socket.remotePort) === 1 ? 503 : 200).end('body'),
  )
  const api = create({ clock, backoff: () => 1000 }, { httpAgent: new Agent({ keepAlive: true, maxSockets: 1 }) })
  const waiting = api.get(url)
  // Otherwise it would get a new one, once the server had closed the first.
  await api.get(url)
  expect(ports).toEqual([ports[0], ports[0]])
  await clock.advance(1000)
  expect((await waiting).status).toBe(200)
})
