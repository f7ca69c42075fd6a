import { expect, onTestFinished, test } from 'vitest'
import { faultyServer } from './faulty-server.ts'
import { VirtualClock } from './virtual-clock.ts'

async function start(options = {}) {
  const server = await faultyServer(options)
  onTestFinished(server.close)
  return server
}

const outcome = (url, init = {}) =>
  fetch(url, init).then(
    async (response) => `${response.status} ${await response.text()}`,
    (error) => error.cause?.code ?? error.name,
  )

test('follows its script, then the faults in play', async () => {
  const server = await start({ body: 'hello', script: [500, 'drop', 200], faults: [{ kind: 'error' }] })
  const seen = []
  for (let i = 0; i < 4; i++) seen.push(await outcome(server.url))
  await server.play()
  seen.push(await outcome(server.url))
  expect(seen).toEqual(['500 error 500', 'UND_ERR_SOCKET', '200 hello', '503 error 503', '200 hello'])
})

test('a script function chooses by request', async () => {
  const limited = { kind: 'error', status: 429, headers: { 'retry-after': '2' } }
  const server = await start({ script: ({ path }) => (path === '/limited' ? limited : undefined) })
  expect((await fetch(`${server.url}/limited`)).headers.get('retry-after')).toBe('2')
  expect(await outcome(server.url)).toBe('200 ok')
})

test('counts every request, and records within its bounds', async () => {
  const server = await start({ record: 1 })
  await outcome(`${server.url}/a?b`, { method: 'POST', body: 'x'.repeat(100_000), headers: { name: 'value' } })
  await outcome(server.url)
  expect(server.received).toBe(2)
  expect(server.requests).toMatchObject([{ method: 'POST', path: '/a?b', bytes: 100_000, headers: { name: 'value' } }])
  expect(server.requests[0].body.length).toBe(65_536)
})

test('refuses connections during a restart, and returns on the same port', async () => {
  const server = await start({ faults: [{ kind: 'restart' }] })
  expect(await outcome(server.url)).toBe('ECONNREFUSED')
  await server.play()
  expect(await outcome(server.url)).toBe('200 ok')
})

test('an abandoned request keeps its worker', async () => {
  const clock = new VirtualClock()
  const server = await start({ clock, workers: 1, latencyMs: 100 })
  const caller = new AbortController()
  const abandoned = outcome(server.url, { signal: caller.signal })
  await server.waitFor(1)
  caller.abort()
  await abandoned
  const second = outcome(server.url)
  await server.waitFor(2)
  expect(server.queued).toBe(1)
  await clock.advance(200)
  expect(await second).toBe('200 ok')
})

test('closing ends hung requests', async () => {
  const server = await start({ script: ['hang'] })
  const hung = outcome(server.url)
  await server.waitFor(1)
  await server.close()
  expect(await hung).toBe('UND_ERR_SOCKET')
})

test('names a bad option', async () => {
  await expect(faultyServer({ worker: 1 })).rejects.toThrow('Unknown option `worker`')
  await expect(faultyServer({ script: [42] })).rejects.toThrow('fault.status')
})

test('once closed it leaves its port free, whatever is played', async () => {
  const server = await faultyServer()
  await server.close()
  await server.play()
  expect((await start({ port: server.port })).port).toBe(server.port)
})
