import { expect, test } from 'vitest'
import { settled } from '../../../test/support/engine.ts'
import { closedServer, faulty, serve } from '../../../test/support/http.ts'
import { createFetch, retryInfo } from '../../index.ts'

const backoff = () => 0
const POST = { method: 'POST', body: 'charge' }
const redirect = (status, location) => ({ kind: 'error', status, headers: location ? { location } : {} })

test("a POST is sent once when its redirect's target refuses the connection", async () => {
  const target = await closedServer()
  const server = await faulty({ script: () => redirect(303, target.url) })
  const error = await settled(createFetch({ backoff })(server.url, POST))
  expect([error.reason, error.outcome, server.received]).toEqual(['unsafe', 'unknown', 1])
})

test('nor is it called failed when the target answers 503', async () => {
  const server = await faulty({ script: [redirect(303, '/receipt'), 503] })
  expect(retryInfo(await createFetch({ backoff })(server.url, POST))).toMatchObject({ outcome: 'unknown', attempts: 1 })
})

const cases = [301, 302, 303, 307, 308].flatMap((status) =>
  ['POST', 'PUT'].flatMap((method) => [true, false].map((sameOrigin) => ({ status, method, sameOrigin }))),
)
test.each(cases)('%o is followed as plain fetch follows it', async ({ status, method, sameOrigin }) => {
  const handler = async (request, response) => {
    const body = `${Buffer.concat(await request.toArray())}`
    const location = `${sameOrigin ? '' : other.url}/${Buffer.from('né').toString('latin1')}?a=1`
    if (request.url === '/') return response.writeHead(status, { location }).end()
    const { 'request-timeout-ms': _, ...headers } = request.headers
    response.end(JSON.stringify([request.method, request.url, headers, body]))
  }
  const [server, other] = [await serve(handler), await serve(handler)]
  const headers = { authorization: 'secret', cookie: 'a=b', 'content-language': 'en', 'x-kept': '1' }
  const send = async (fetch) => {
    const response = await fetch(server.url, { method, headers, body: 'charge' })
    return [response.redirected, response.url, await response.json()]
  }
  expect(await send(createFetch())).toEqual(await send(fetch))
})

test.each(['GET', 'POST'])('a %s in a redirect loop fails, and is not retried', async (method) => {
  const server = await faulty({ script: () => redirect(307, '/') })
  const error = await settled(createFetch({ backoff })(server.url, { method }))
  expect([error.name, error.cause.message, server.received]).toEqual(['TypeError', 'redirect count exceeded', 21])
})

test('a redirect away from HTTP is refused, and one with no Location is the answer', async () => {
  const server = await faulty({ script: [redirect(303, 'data:,x'), redirect(303)] })
  await expect(createFetch()(server.url, POST)).rejects.toThrow('fetch failed')
  expect((await createFetch()(server.url, POST)).status).toBe(303)
})

test("the caller's own redirect mode is kept", async () => {
  const server = await faulty({ script: () => redirect(303, '/') })
  expect((await createFetch()(new Request(server.url, { ...POST, redirect: 'manual' }))).status).toBe(303)
  await expect(createFetch()(server.url, { ...POST, redirect: 'error' })).rejects.toThrow('fetch failed')
  expect(server.received).toBe(2)
})
