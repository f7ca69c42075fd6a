// Real SDKs as they come, with their own retries left on, over the global fetch or ours.
import Anthropic from '@anthropic-ai/sdk'
import { GetObjectCommand, S3Client } from '@aws-sdk/client-s3'
import { FetchHttpHandler } from '@smithy/fetch-http-handler'
import OpenAI from 'openai'
import Stripe from 'stripe'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { awsClient, composed, UNDICIS } from '../../../test/support/clients.ts'
import { settled } from '../../../test/support/engine.ts'
import { faulty } from '../../../test/support/http.ts'
import { createFetch, policy } from '../../index.ts'
import { retryInterceptor } from '../../undici.ts'

const OPTIONS = { backoff: () => 0, deadlineMs: 50_000, breaker: false }
const UNAVAILABLE = { kind: 'error', status: 503, headers: { 'retry-after-ms': '1' } }
const getObject = (s3) => s3.send(new GetObjectCommand({ Bucket: 'b', Key: 'k' }))

const openai = ({ url }, fetch) => new OpenAI({ fetch, apiKey: 'test', baseURL: url })
const stripe = ({ port }, fetch) =>
  new Stripe('sk_test', { httpClient: Stripe.createFetchHttpClient(fetch), host: '127.0.0.1', port, protocol: 'http' })

describe.each([
  ['OpenAI', (server, fetch) => openai(server, fetch).models.retrieve('m')],
  ['Anthropic', ({ url }, fetch) => new Anthropic({ fetch, apiKey: 'test', baseURL: url }).models.retrieve('m')],
  ['Stripe', (server, fetch) => stripe(server, fetch).charges.create({ amount: 5 })],
])('%s', (_, call) => {
  test.each([UNAVAILABLE, 'drop'])('that meets %o sends the attempts of one layer', async (step) => {
    const server = await faulty({ script: () => step })
    expect(await settled(call(server, createFetch(OPTIONS)))).toBeInstanceOf(Error)
    expect(server.received).toBe(5)
  })
})

test.each(Object.keys(UNDICIS))(
  'under the global fetch over %s too, though the server invites a retry',
  async (name) => {
    const undici = UNDICIS[name]
    const server = await faulty({ script: () => ({ ...UNAVAILABLE, headers: { 'X-Should-Retry': 'true' } }) })
    const before = undici.getGlobalDispatcher()
    onTestFinished(() => undici.setGlobalDispatcher(before))
    undici.setGlobalDispatcher(composed(undici, retryInterceptor(OPTIONS)))
    expect([(await settled(openai(server).models.retrieve('m'))).status, server.received]).toEqual([503, 5])
  },
)

test("a POST that we may not repeat keeps the SDK's retries, and the budget pays for them", async () => {
  const server = await faulty({ script: () => UNAVAILABLE })
  const client = openai(server, createFetch({ ...OPTIONS, budget: { ratio: 0, reserve: 3 } }))
  expect([(await settled(client.moderations.create({ input: '' }))).status, server.received]).toEqual([503, 3])
  await Promise.all(Array.from({ length: 10 }, () => settled(client.moderations.create({ input: '' }))))
  expect(server.received).toBe(11 + 3)
})

test('the AWS SDK, which cannot be told to stop, is the one that retries', async () => {
  const server = await faulty({ script: () => 503 })
  vi.stubGlobal('fetch', createFetch({ ...OPTIONS, fetch, budget: { ratio: 0, reserve: 3 } }))
  onTestFinished(() => vi.unstubAllGlobals())
  const s3 = awsClient(S3Client, server.url, undefined, { requestHandler: new FetchHttpHandler() })
  await settled(getObject(s3))
  expect(server.received).toBe(3)
  await Promise.all(Array.from({ length: 10 }, () => settled(getObject(s3))))
  expect(server.received).toBe(11 + 3)
})

test.each([503, 'drop'])('inside a retry too, when it meets %s', async (step) => {
  const server = await faulty({ script: () => step })
  const s3 = awsClient(S3Client, server.url)
  const { reason } = await settled(policy(OPTIONS).retry(() => getObject(s3)))
  expect([reason, server.received]).toEqual(['retried-below', 3])
})
