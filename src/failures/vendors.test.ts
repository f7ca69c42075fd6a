import { promisify } from 'node:util'
import * as grpc from '@grpc/grpc-js'
import { request as octokit } from '@octokit/request'
import OpenAI from 'openai'
import { expect, onTestFinished, test } from 'vitest'
import { settled } from '../../test/support/engine.ts'
import { serve } from '../../test/support/http.ts'
import { createFetch, policy, retry, retryInfo } from '../index.ts'
import { classifyError } from './classify-error.ts'

const OPTIONS = { attempts: 3, backoff: () => 0, deadlineMs: 50_000 }
const POST = { method: 'POST', body: 'charge' }
const KEYED = { ...POST, idempotencyKey: true }

/** Gives the answers in turn, and repeats the last. */
async function answering(...answers) {
  let count = 0
  const { url } = await serve((_, response) => {
    const [status, headers, body = {}] = answers[Math.min(count++, answers.length - 1)]
    response.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(body))
  })
  return url
}
const attempts = async (init, ...answers) =>
  retryInfo(await createFetch(OPTIONS)(await answering(...answers), init)).attempts

test.each([
  [520, 'unknown'],
  [521, 'failed'],
  [522, 'unknown'],
  [523, 'failed'],
  [524, 'unknown'],
])("Cloudflare's %i is transient, with outcome %s", async (status, outcome) => {
  expect(retryInfo(await createFetch(OPTIONS)(await answering([status])))).toMatchObject({ attempts: 3, outcome })
})

test("Cloudflare's certificate errors are not", async () => {
  expect([await attempts({}, [525]), await attempts({}, [526])]).toEqual([1, 1])
})

test("GitHub's 403 is a rate limit only with Retry-After", async () => {
  const classify = async (headers) => classifyError(await settled(octokit(await answering([403, headers]))))
  expect(await classify({ 'retry-after': '60' })).toMatchObject({ kind: 'throttled', retryAfterMs: 60_000 })
  expect(await classify({})).toBeUndefined()
})

test('a bare 409 is asked after only with a key, at the cost of attempts, and until an answer is final', async () => {
  expect(await attempts(KEYED, [409], [200])).toBe(2)
  expect(await attempts(KEYED, [409])).toBe(3)
  expect(await attempts(KEYED, [409], [409, { 'idempotent-replayed': 'true' }])).toBe(2)
  expect(await attempts(KEYED, [409, { 'x-should-retry': 'false' }])).toBe(1)
  expect(await attempts({ method: 'PUT' }, [409])).toBe(1)
})

test.each(['x-should-retry', 'stripe-should-retry'])('%s: true repeats only what is safe to repeat', async (name) => {
  for (const status of [400, 500]) {
    const answer = [status, { [name]: 'true' }]
    expect([await attempts({}, answer), await attempts(KEYED, answer), await attempts(POST, answer)]).toEqual([3, 3, 1])
  }
})

test('a 4xx that invites a retry does not open the breaker', async () => {
  const fetch = createFetch({ ...OPTIONS, breaker: { failures: 2 } })
  await fetch(await answering([400, { 'x-should-retry': 'true' }]))
  expect(fetch.snapshot()[0].breaker).toBe('closed')
})

test("OpenAI's 429 for an empty account is permanent", async () => {
  const list = async (code) => {
    const baseURL = await answering([429, { 'retry-after-ms': '1' }, { error: { code } }])
    return settled(retry(() => new OpenAI({ baseURL, apiKey: 'test', maxRetries: 0 }).models.list(), OPTIONS))
  }
  expect(await list('insufficient_quota')).toBeInstanceOf(OpenAI.RateLimitError)
  expect(await list('rate_limit_exceeded')).toMatchObject({ reason: 'attempts', attempts: 3 })
})

test("gRPC's DEADLINE_EXCEEDED is retried, and opens the breaker", async () => {
  const same = (bytes) => bytes
  const server = new grpc.Server()
  server.register('/test/Hang', () => {}, same, same, 'unary')
  const port = await promisify(server.bindAsync).call(server, '127.0.0.1:0', grpc.ServerCredentials.createInsecure())
  const client = new grpc.Client(`127.0.0.1:${port}`, grpc.credentials.createInsecure(), {
    'grpc.enable_http_proxy': 0,
  })
  onTestFinished(() => {
    client.close()
    server.forceShutdown()
  })
  const call = (path, ms) =>
    promisify(client.makeUnaryRequest).call(client, path, same, same, Buffer.of(), { deadline: Date.now() + ms })

  const slow = policy({ ...OPTIONS, breaker: { failures: 3, holdMs: 0 } })
  const error = await settled(slow.retry(() => call('/test/Hang', 20)))
  expect([error.attempts, error.cause.code, slow.snapshot().breaker]).toEqual([
    3,
    grpc.status.DEADLINE_EXCEEDED,
    'open',
  ])
  expect(classifyError(await settled(call('/test/Missing', 50_000)))).toBeUndefined()
})
