// Each SDK meets each fault twice: with its own retries, and set up as the manual shows.
import Anthropic from '@anthropic-ai/sdk'
import { ListQueuesCommand, SQSClient } from '@aws-sdk/client-sqs'
import OpenAI from 'openai'
import Stripe from 'stripe'
import { expect, test } from 'vitest'
import { settled } from '../../../test/support/engine.ts'
import { serve } from '../../../test/support/http.ts'
import { latch } from '../../../test/support/waiting.ts'
import { createSdkFetch, policy } from '../../index.ts'

const within = (attemptTimeoutMs) => ({ backoff: () => 0, deadlineMs: 50_000, attemptTimeoutMs })
const JSON_TYPE = { 'content-type': 'application/json' }

const answer =
  (status, headers = {}, body = {}) =>
  (response) =>
    response.writeHead(status, { ...JSON_TYPE, ...headers }).end(JSON.stringify({ error: { message: 'no' }, ...body }))
const half = (response, then) => response.writeHead(200, { ...JSON_TYPE, 'content-length': 100 }).write('{', then)

const STATUSES = [400, 401, 404, 408, 409, 422, 429, 500, 501, 502, 503, 504, 507, 520, 525, 529]
const AWS_ERRORS = `RequestTimeout RequestTimeoutException SlowDown Throttling ThrottlingException ThrottledException
  EC2ThrottledException RequestThrottled RequestThrottledException BandwidthLimitExceeded RequestLimitExceeded
  LimitExceededException PriorRequestNotComplete ProvisionedThroughputExceededException TooManyRequestsException
  TransactionInProgressException`.split(/\s+/)
const FAULTS = {
  ...Object.fromEntries(STATUSES.map((status) => [status, answer(status)])),
  'told to retry': answer(400, { 'x-should-retry': 'true', 'stripe-should-retry': 'true' }),
  dropped: (response) => response.destroy(),
  'not HTTP': (response) => response.socket.end('nonsense\r\n\r\n'),
  silent() {},
  'cut body': (response) => half(response, () => response.destroy()),
  'stalled body': (response) => half(response),
}
const AWS_FAULTS = {
  ...Object.fromEntries(AWS_ERRORS.map((__type) => [__type, answer(400, {}, { __type })])),
  'clock skew': answer(
    403,
    { date: new Date(Date.now() + 3_600_000).toUTCString() },
    { __type: 'RequestTimeTooSkewed' },
  ),
}

const generated = (Sdk, call) => (url, ours, ms) => {
  const own = { timeout: ms }
  const recipe = { fetch: createSdkFetch({ ...within(ms), idempotent: true }), maxRetries: 0 }
  return call(new Sdk({ apiKey: 'test', baseURL: url, ...(ours ? recipe : own) }))
}
const sdks = {
  OpenAI: generated(OpenAI, (client) => client.moderations.create({ input: 'text' })),
  Anthropic: generated(Anthropic, (client) => client.messages.countTokens({ model: 'test', messages: [] })),
  Stripe(url, ours, ms) {
    const httpClient = Stripe.createFetchHttpClient(createSdkFetch({ ...within(ms), idempotencyKey: true }))
    const options = ours ? { httpClient, maxNetworkRetries: 0 } : { timeout: ms }
    const stripe = new Stripe('sk_test', { host: '127.0.0.1', port: new URL(url).port, protocol: 'http', ...options })
    return stripe.charges.create({ amount: 5 })
  },
  AWS(endpoint, ours, ms) {
    const credentials = { accessKeyId: 'test', secretAccessKey: 'test' }
    const own = {
      requestHandler: { requestTimeout: ms, throwOnRequestTimeout: true, socketTimeout: ms },
    }
    const sqs = new SQSClient({ endpoint, region: 'local', credentials, ...(ours ? { maxAttempts: 1 } : own) })
    const list = (abortSignal) => sqs.send(new ListQueuesCommand(), { abortSignal })
    return ours ? policy(within(ms)).retry(({ signal }) => list(signal)) : list()
  },
}

/** Whether the call was sent again after meeting `fault` once. */
async function retries(call, fault) {
  let count = 0
  const { url } = await serve((_, response) =>
    count++ ? response.writeHead(200, JSON_TYPE).end('{}') : fault(response),
  )
  await settled(call(url))
  return count > 1
}

test.each(Object.keys(sdks))('%s loses no retry that it makes alone', async (name) => {
  const faults = Object.entries({ ...FAULTS, ...(name === 'AWS' && AWS_FAULTS) })
  const timeoutFor = (label) => (label === 'silent' || label === 'stalled body' ? 1000 : 50_000)
  async function retried(ours) {
    const results = await Promise.all(
      faults.map(([label, fault]) => retries((url) => sdks[name](url, ours, timeoutFor(label)), fault)),
    )
    return faults.filter((_, index) => results[index]).map(([label]) => label)
  }
  const [alone, withUs] = [await retried(false), await retried(true)]
  expect(alone).toEqual(expect.arrayContaining(['500', '503', 'dropped', 'silent']))
  expect(alone.filter((fault) => !withUs.includes(fault))).toEqual([])
})

test("OpenAI's empty account, a bad request and a server's refusal are not retried", async () => {
  const final = [
    answer(429, {}, { error: { code: 'insufficient_quota' } }),
    answer(400),
    answer(500, { 'x-should-retry': 'false' }),
  ]
  const patient = { ...within(50_000), idempotent: true }
  for (const fault of final) expect(await retries(createSdkFetch(patient), fault)).toBe(false)
})

test('a keyless write is still sent once, and `retryOn` has the last word', async () => {
  const fetch = createSdkFetch({ retryOn: (failure) => (failure.status === 501 ? false : undefined) })
  expect(await retries((url) => fetch(url, { method: 'POST' }), answer(500))).toBe(false)
  expect(await retries(fetch, answer(501))).toBe(false)
})

test('a stream of events is passed on before it ends', async () => {
  const read = latch()
  const { url } = await serve((_, response) => {
    response.writeHead(200, { 'content-type': 'text/event-stream' }).write('first')
    read.then(() => response.end(' last'))
  })
  const response = await createSdkFetch()(url)
  read.open()
  expect(await response.text()).toBe('first last')
})
