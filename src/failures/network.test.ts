import { once } from 'node:events'
import { connect } from 'node:http2'
import got from 'got'
import { HttpResponse, http } from 'msw'
import { setupServer } from 'msw/node'
import * as undici from 'undici'
import { describe, expect, onTestFinished, test } from 'vitest'
import { brokenHttp, brokenHttp2, localCertificate, serveHttp2 } from '../../test/support/broken-servers.ts'
import { settled } from '../../test/support/engine.ts'
import { createFetch } from '../index.ts'
import { classifyError } from './classify-error.ts'

const OPTIONS = { attempts: 3, backoff: () => 0, deadlineMs: 50_000 }
const POST = { method: 'POST', body: 'charge' }

describe('HTTP/2', () => {
  const ca = localCertificate().cert
  const agent = () => new undici.Agent({ allowH2: true, connect: { ca } })
  const clients = {
    undici: (url) => undici.fetch(url, { dispatcher: agent() }),
    got: (url) => got(url, { http2: true, retry: { limit: 0 }, https: { certificateAuthority: ca } }),
  }

  test.each(Object.keys(clients))('%s: every reset and GOAWAY is transient', async (name) => {
    const { refused, ...broken } = await brokenHttp2()
    expect(classifyError(await settled(clients[name](refused)))).toMatchObject({ kind: 'error' })
    for (const url of Object.values(broken)) {
      expect(classifyError(await settled(clients[name](url)))).toEqual({ kind: 'error', outcome: 'unknown' })
    }
  })

  test('a POST is sent again after a refused stream, and after no other reset', async () => {
    const fetch = createFetch({ ...OPTIONS, fetch: undici.fetch })
    const { refused, ...broken } = await brokenHttp2()
    const post = (url) => settled(fetch(url, { ...POST, dispatcher: agent() }))
    expect(await post(refused)).toMatchObject({ attempts: 3, outcome: 'not-sent' })
    for (const url of Object.values(broken)) expect(await post(url)).toMatchObject({ attempts: 1, outcome: 'unknown' })
  })

  test('node:http2 sends nothing on a session that is going away', async () => {
    const session = connect(await serveHttp2((stream) => stream.session.goaway()), { ca })
    onTestFinished(() => session.destroy())
    session.request().on('error', () => {})
    await once(
      session.on('error', () => {}),
      'goaway',
    )
    const error = await settled((async () => once(session.request(), 'response'))())
    expect(classifyError(error)).toEqual({ kind: 'error', outcome: 'not-sent' })
  })
})

test('a POST is sent again after a broken handshake, but not after the same reset once it was written', async () => {
  const { handshakeEnded, handshakeReset, reset } = await brokenHttp()
  const post = (url) => settled(createFetch(OPTIONS)(url, POST))
  expect(await post(handshakeEnded)).toMatchObject({ attempts: 3, outcome: 'not-sent' })
  expect(await post(handshakeReset)).toMatchObject({ attempts: 3, outcome: 'not-sent' })
  expect(await post(reset)).toMatchObject({ attempts: 1, outcome: 'unknown' })
})

// msw 3 needs Node 22.
test.skipIf(!Promise.withResolvers)("msw's network error is retried", async () => {
  const url = 'http://127.0.0.1:4000/orders'
  const server = setupServer(
    http.get(url, () => HttpResponse.error(), { once: true }),
    http.get(url, () => HttpResponse.text('mocked')),
  )
  server.listen()
  onTestFinished(() => server.close())
  expect(await (await createFetch(OPTIONS)(url)).text()).toBe('mocked')
})
