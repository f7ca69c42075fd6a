// The errors here come from the real clients, talking to real servers.
import { readFileSync } from 'node:fs'
import { get } from 'node:http'
import { createServer as createTlsServer } from 'node:https'
import { connect } from 'node:net'
import Anthropic from '@anthropic-ai/sdk'
import { ListQueuesCommand, SQSClient } from '@aws-sdk/client-sqs'
import { request as octokit } from '@octokit/request'
import axios from 'axios'
import { request as gaxios } from 'gaxios'
import got from 'got'
import ky from 'ky'
import nodeFetch from 'node-fetch'
import nodeFetch2 from 'node-fetch2'
import OpenAI from 'openai'
import pg from 'pg'
import Stripe from 'stripe'
import { describe, expect, test } from 'vitest'
import { brokenHttp } from '../../test/support/broken-servers.ts'
import { writeCertificate } from '../../test/support/certificate.ts'
import { errorWith, settled } from '../../test/support/engine.ts'
import { closedServer, faulty, serve } from '../../test/support/http.ts'
import { scratchFolder } from '../../test/support/programs.ts'
import { classifyError } from './classify-error.ts'

const json = (response) => (response.ok ? response.json() : Promise.reject(Object.assign(new Error(), { response })))
const clients = {
  fetch: (url, timeout) =>
    fetch(url, { signal: AbortSignal.timeout(timeout) }).then((r) => (r.ok ? r.json() : Promise.reject(r))),
  'node-fetch 2': (url, timeout) => nodeFetch2(url, { timeout }).then(json),
  gaxios: (url, timeout) => gaxios({ url, timeout }),
  Octokit: (url, timeout) => octokit(url, { request: { signal: AbortSignal.timeout(timeout) } }),
  Anthropic: (baseURL, timeout) => new Anthropic({ baseURL, timeout, apiKey: 'test', maxRetries: 0 }).models.list(),
  axios: (url, timeout) => axios.get(url, { timeout, proxy: false }),
  'axios on fetch': (url, timeout) => axios.get(url, { timeout, adapter: 'fetch' }),
  ky: (url, timeout) => ky(url, { retry: 0, timeout }).json(),
  got: (url, timeout) => got(url, { retry: { limit: 0 }, timeout: { request: timeout } }),
  OpenAI: (baseURL, timeout) => new OpenAI({ baseURL, timeout, apiKey: 'test', maxRetries: 0 }).models.list(),
  Stripe(url, timeout) {
    const { hostname: host, port, protocol } = new URL(url)
    return new Stripe('sk_test', {
      host,
      port,
      protocol: protocol.slice(0, -1),
      timeout,
      maxNetworkRetries: 0,
    }).charges.list()
  },
  AWS(endpoint, requestTimeout) {
    const credentials = { accessKeyId: 'test', secretAccessKey: 'test' }
    const requestHandler = { requestTimeout, throwOnRequestTimeout: true }
    const options = { endpoint, region: 'local', credentials, maxAttempts: 1, requestHandler, defaultsMode: 'standard' }
    return new SQSClient(options).send(new ListQueuesCommand())
  },
}
const answering = (status, headers, body = { error: { message: 'no' } }) =>
  serve((_, response) => {
    response.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(body))
  })

describe.each(Object.entries(clients))('%s', (name, call) => {
  const classify = async ({ url }, timeout = 50_000) => {
    const error = await settled(call(url, timeout))
    expect(error instanceof Error || error instanceof Response).toBe(true)
    return classifyError(error)
  }

  test('connection failures and timeouts are transient', async () => {
    expect(await classify(await closedServer())).toEqual({ kind: 'error', outcome: 'not-sent' })
    expect(await classify(await faulty({ script: () => 'drop' }))).toMatchObject({ outcome: 'unknown' })
    expect(await classify(await faulty({ script: () => 'hang' }), 30)).toEqual({ kind: 'timeout', outcome: 'unknown' })
  })

  test('statuses and their headers are read', async () => {
    const unavailable = await answering(503, { 'retry-after': '2', 'x-should-retry': 'false' })
    expect(await classify(unavailable)).toMatchObject({ status: 503, retryAfterMs: 2000, verdict: 'never' })
    expect(await classify(await answering(429))).toMatchObject({ kind: 'throttled' })
    expect(await classify(await answering(400))).toBeUndefined()
    expect((await classify(await answering(500)))?.kind).toBe(name === 'AWS' ? 'error' : undefined)
  })

  test('a handshake that was cut short sent nothing', async () => {
    expect(await classify({ url: (await brokenHttp()).handshakeEnded })).toEqual({ kind: 'error', outcome: 'not-sent' })
  })

  // Octokit swallows the error and returns an empty body. node-fetch 2 notices only a cut between chunks.
  const cuts = { Octokit: [], 'node-fetch 2': ['cutChunks'] }[name] ?? ['cutLength', 'cutChunks', 'cutAfterClose']
  test.each(cuts)('a body cut short is transient: %s', async (cut) => {
    expect(await classify({ url: (await brokenHttp())[cut] })).toEqual({ kind: 'error', outcome: 'unknown' })
  })

  test('a bad certificate is not transient', async () => {
    const { cert, key } = writeCertificate(scratchFolder('classify'), 'localhost')
    const { port } = await serve(undefined, () => createTlsServer({ cert: readFileSync(cert), key: readFileSync(key) }))
    expect(await classify({ url: `https://127.0.0.1:${port}` })).toBeUndefined()
  })
})

test.each(['dropped', 'cutLength', 'cutChunks', 'cutAfterClose'])('node-fetch 3: %s', async (fault) => {
  const error = await settled(nodeFetch((await brokenHttp())[fault]).then(json))
  expect(classifyError(error)).toEqual({ kind: 'error', outcome: 'unknown' })
})

test("AWS's throttling comes with status 400", async () => {
  const { url } = await answering(400, {}, { __type: 'ThrottlingException' })
  expect(classifyError(await settled(clients.AWS(url, 50_000)))).toMatchObject({ kind: 'throttled' })
})

test('node:http and pg', async () => {
  const [closed, dropping] = [await closedServer(), await serve()]
  const viaHttp = ({ url }) => new Promise((resolve) => get(url).on('error', resolve))
  const viaPg = ({ port }) => settled(new pg.Client({ host: '127.0.0.1', port, ssl: false }).connect())
  expect(classifyError(await viaHttp(closed)).outcome).toBe('not-sent')
  expect(classifyError(await viaHttp(await faulty({ script: ['drop'] }))).outcome).toBe('unknown')
  expect(classifyError(await viaPg(closed)).outcome).toBe('not-sent')
  dropping.server.prependListener('connection', (socket) => socket.destroy())
  expect(classifyError(await viaPg(dropping)).outcome).toBe('unknown')
})

test('every address refusing is an AggregateError with no message, and nothing was sent', async () => {
  const { port } = await closedServer()
  const addresses = ['127.0.0.1', '127.0.0.2'].map((address) => ({ address, family: 4 }))
  const lookup = (_host, _options, found) => found(null, addresses)
  const error = await new Promise((resolve) => connect({ host: 'both', port, lookup }).on('error', resolve))
  expect([error instanceof AggregateError, error.message]).toEqual([true, ''])
  expect(classifyError(new TypeError('fetch failed', { cause: error })).outcome).toBe('not-sent')
})

test.each([
  [{ code: '40001' }, 'conflict'],
  [{ code: '40P01' }, 'conflict'],
  [{ code: '23505' }, undefined],
  [{ code: 14, details: 'no connection' }, 'error'],
  [{ code: 3, details: 'bad argument' }, undefined],
  [{ code: 'ENOENT', syscall: 'open' }, undefined],
  [{ status: 529 }, 'error'],
  [{ status: 408 }, 'timeout'],
  [{ name: 'AbortError', cause: { name: 'TimeoutError' } }, undefined],
])('%o is %s', (fields, kind) => {
  expect(classifyError(errorWith(fields))?.kind).toBe(kind)
})

test('an error that is its own cause ends the search', () => {
  const error = new Error('loop')
  error.cause = error
  expect(classifyError(error)).toBeUndefined()
})
