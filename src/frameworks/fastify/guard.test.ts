import { once } from 'node:events'
import { request } from 'node:http'
import { connect } from 'node:http2'
import { text } from 'node:stream/consumers'
import { setImmediate } from 'node:timers/promises'
import fastify from 'fastify'
import { expect, onTestFinished, test } from 'vitest'
import { guard } from '../../fastify.ts'
import { timeLeft } from '../../index.ts'
import { VirtualClock } from '../../testing.ts'

const headers = { 'request-timeout-ms': '300' }

function build(options = {}) {
  const hook = guard({ clock: new VirtualClock(), concurrency: 1, budget: { ratio: 0, reserve: 0 } })
  const app = fastify(options).addHook('onRequest', hook)
  app.post('/', async (_request, reply) => reply.code(503).send(`${timeLeft()}`))
  return { app, snapshot: hook.snapshot }
}

test('works under inject', async () => {
  const { app, snapshot } = build()
  const response = await app.inject({ method: 'POST', url: '/', headers, payload: {} })
  expect([response.body, response.headers['x-should-retry'], snapshot().active]).toEqual(['300', 'false', 0])
})

test('works over HTTP/2', async () => {
  const { app, snapshot } = build({ http2: true })
  const session = connect(await app.listen({ port: 0, host: '127.0.0.1' }))
  const stream = session.request({ ':method': 'POST', 'content-type': 'application/json', ...headers }).end('{}')
  const [response] = await once(stream, 'response')
  expect([await text(stream), response['x-should-retry'], snapshot().active]).toEqual(['300', 'false', 0])
  session.close()
  await app.close()
})

test('frees the slot of a handler that returns nothing after its client has left', async () => {
  const { app, snapshot } = build()
  app.get('/', async (_request, reply) => void (await once(reply.raw, 'close')))
  onTestFinished(() => app.close())
  const outgoing = request(await app.listen({ port: 0, host: '127.0.0.1' })).on('error', () => {})
  outgoing.end()
  const [, res] = await once(app.server, 'request')
  expect(snapshot().active).toBe(1)
  outgoing.destroy()
  await once(res, 'close')
  await setImmediate()
  expect(snapshot().active).toBe(0)
})

test('says how to mount it when it is called as a plugin', () => {
  for (const plugin of [guard, guard()]) expect(() => Reflect.apply(plugin, null, [fastify(), {}])).toThrow('addHook')
})
