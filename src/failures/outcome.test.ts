import axios from 'axios'
import ky from 'ky'
import OpenAI from 'openai'
import Stripe from 'stripe'
import { describe, expect, test } from 'vitest'
import { settled } from '../../test/support/engine.ts'
import { closedServer, faulty, serve } from '../../test/support/http.ts'
import { problem } from '../idempotency/reply.ts'
import { createFetch, outcomeOf, retryInfo, withFallback } from '../index.ts'

const clients = {
  fetch: (fetch, { url }) => fetch(url, { method: 'POST' }),
  axios: (fetch, { url }) => axios.create({ adapter: 'fetch', env: { fetch } }).post(url),
  ky: (fetch, { url }) => ky.post(url, { fetch, retry: 0 }),
  OpenAI: (fetch, { url }) => new OpenAI({ fetch, maxRetries: 0, apiKey: 'test', baseURL: url }).moderations.create({}),
  Stripe(fetch, { port }) {
    const httpClient = Stripe.createFetchHttpClient(fetch)
    const options = { httpClient, maxNetworkRetries: 0, host: '127.0.0.1', port, protocol: 'http' }
    return new Stripe('sk_test', options).charges.create({ amount: 5 })
  },
}

describe.each(Object.keys(clients))('through %s', (name) => {
  const send = (server) => {
    const fetch = createFetch({ attempts: 2, backoff: () => 0, deadlineMs: 50_000, idempotencyKey: true })
    return settled(clients[name](fetch, server))
  }
  async function after(...steps) {
    const { url, port } = await serve((request, response) => {
      const step = steps.shift()
      if (step === 'drop') return request.socket.destroy()
      response.writeHead(step, { 'content-type': 'application/json' }).end('{"error":{"message":"no"}}')
    })
    return outcomeOf(await send({ url, port }))
  }

  test('the last attempt', async () => {
    expect(outcomeOf(await send(await closedServer()))).toBe('not-sent')
    expect([await after(400), await after(408, 408)]).toEqual(['failed', 'failed'])
    expect([await after('drop', 'drop'), await after(502, 502)]).toEqual(['unknown', 'unknown'])
  })

  test('a bare 503 or a 500 does not prove that a write failed', async () => {
    expect([await after(503, 503), await after(503, 408), await after(500)]).toEqual(Array(3).fill('unknown'))
  })

  test('an earlier attempt that may have taken effect', async () => {
    expect(await after('drop', 408)).toBe('unknown')
  })
})

test.each([
  [503, {}, 'unknown'],
  [503, { 'retry-after': '1' }, 'failed'],
  [503, { overloaded: 'true' }, 'failed'],
  [503, { 'retry-after': '1', 'x-should-retry': 'false' }, 'unknown'],
  [503, problem('in-doubt').headers, 'unknown'],
  [529, {}, 'failed'],
])('a write that gets %i with %j is %s, and falls back only if it failed', async (status, headers, outcome) => {
  const { url } = await serve((_, response) => response.writeHead(status, headers).end())
  const post = () => createFetch()(url, { method: 'POST' })
  const response = await post()
  expect([outcomeOf(response), retryInfo(response).outcome]).toEqual([outcome, outcome])
  expect((await withFallback(post, () => 'spare')) === 'spare').toBe(outcome === 'failed')
})

test('of errors that no policy has seen', async () => {
  const refused = await settled(fetch((await closedServer()).url))
  expect(outcomeOf(new Error('Could not load the order', { cause: refused }))).toBe('not-sent')
  for (const unproven of [new Error('bug'), 'text', undefined, new Response()])
    expect(outcomeOf(unproven)).toBe('unknown')
})

test('a status that the caller put on its own error proves nothing', async () => {
  const broken = await settled(fetch((await faulty({ script: ['drop'] })).url))
  expect(outcomeOf(Object.assign(new Error('Payment failed', { cause: broken }), { status: 402 }))).toBe('unknown')
})
