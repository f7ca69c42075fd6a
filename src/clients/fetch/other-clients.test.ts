// Each client is set up as docs/clients.md shows, so that only one layer retries.
import axios from 'axios'
import ky from 'ky'
import OpenAI from 'openai'
import Stripe from 'stripe'
import { describe, expect, test } from 'vitest'
import { settled } from '../../../test/support/engine.ts'
import { faulty } from '../../../test/support/http.ts'
import { createFetch } from '../../index.ts'

const OPTIONS = { attempts: 3, backoff: () => 0, deadlineMs: 50_000 }

const clients = {
  ky({ url }) {
    const api = ky.create({ fetch: createFetch(OPTIONS), retry: 0, timeout: false })
    return api.put(url, { json: { amount: 5 } }).json()
  },
  axios({ url }) {
    const api = axios.create({ adapter: 'fetch', env: { fetch: createFetch(OPTIONS) } })
    return api.put(url, { amount: 5 }).then(({ data }) => data)
  },
  Stripe({ port }) {
    const httpClient = Stripe.createFetchHttpClient(createFetch({ ...OPTIONS, idempotencyKey: true }))
    const stripe = new Stripe('sk_test', {
      httpClient,
      maxNetworkRetries: 0,
      host: '127.0.0.1',
      port,
      protocol: 'http',
    })
    return stripe.charges.create({ amount: 5 })
  },
  OpenAI({ url }) {
    const fetch = createFetch({ ...OPTIONS, idempotent: true })
    const openai = new OpenAI({ fetch, maxRetries: 0, apiKey: 'test', baseURL: url })
    return openai.moderations
      .create({ input: 'amount' })
      .asResponse()
      .then((response) => response.json())
  },
}

describe.each(Object.entries(clients))('%s', (_, call) => {
  test('gets through a blip with the same body and key', async () => {
    const server = await faulty({ body: '{"id":"done"}', script: [503, 'drop'] })
    expect(await call(server)).toMatchObject({ id: 'done' })
    const sent = server.requests.map(({ body, headers }) => `${body} ${headers['idempotency-key']}`)
    expect(sent).toEqual(Array(3).fill(sent[0]))
    expect(sent[0]).toContain('amount')
  })

  test.each([503, 'drop'])('sends three requests in all to a server that answers %s', async (step) => {
    const server = await faulty({ script: () => step })
    expect(await settled(call(server))).toBeInstanceOf(Error)
    expect(server.received).toBe(3)
  })
})
