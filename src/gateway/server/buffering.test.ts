import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { readdirSync, readlinkSync } from 'node:fs'
import { buffer } from 'node:stream/consumers'
import { expect, onTestFinished, test, vi } from 'vitest'
import { ask, frozenGatewayTo, gatewayTo, open } from '../../../test/support/gateway.ts'
import { faulty, serve } from '../../../test/support/http.ts'
import { scratchFolder } from '../../../test/support/programs.ts'
import { until } from '../../../test/support/waiting.ts'

const route = { bufferRequests: true, backoff: { baseMs: 1, capMs: 1 } }
const CHUNKED = { 'transfer-encoding': 'chunked' }
const MIB = 1 << 20

function useTemporaryFolder(folder) {
  vi.stubEnv('TMPDIR', folder)
  onTestFinished(vi.unstubAllEnvs)
  return folder
}

const openFilesIn = (folder) =>
  readdirSync('/proc/self/fd').filter((descriptor) => {
    try {
      return readlinkSync(`/proc/self/fd/${descriptor}`).startsWith(folder)
    } catch {
      return false
    }
  })

test.each([0, 13, MIB, 5 * MIB + 1])('%i bytes in chunks get a length, and can be sent again', async (size) => {
  const heard = []
  const server = await serve(async (request, response) => {
    const count = heard.push([request.headers, await buffer(request)])
    response.writeHead(count === 1 ? 503 : 200).end()
  })
  const gateway = await gatewayTo(server, { route })
  const body = randomBytes(size)
  expect((await ask(gateway, '/', { method: 'PUT', headers: CHUNKED, body })).status).toBe(200)
  const seen = heard.map(([headers, bytes]) => [
    headers['content-length'],
    headers['transfer-encoding'],
    body.equals(bytes),
  ])
  expect(seen).toEqual(Array(2).fill([`${size}`, undefined, true]))
})

test.runIf(process.platform === 'linux')(
  'a large body waits in a file with no name, until its client leaves',
  async () => {
    const folder = useTemporaryFolder(scratchFolder('bodies'))
    const server = await faulty()
    const gateway = await gatewayTo(server, { route })
    const request = open(gateway, '/', { method: 'POST' })
    request.write(Buffer.alloc(2 * MIB))
    await until(() => expect(openFilesIn(folder)).toHaveLength(1))
    expect([readdirSync(folder), gateway.snapshot().replayBytes, server.received]).toEqual([[], 0, 0])
    request.destroy()
    await until(() => expect(openFilesIn(folder)).toEqual([]))
  },
)

test('a file that cannot be written gets 500 and its cause, and nothing is sent', async () => {
  const server = await faulty()
  const gateway = await gatewayTo(server, { route, limits: { replayBytes: 1 } })
  useTemporaryFolder(`${scratchFolder('bodies')}/missing`)
  const { status, text } = await ask(gateway, '/', { method: 'POST', body: 'order' })
  expect([status, server.received, text]).toEqual([500, 0, expect.stringMatching(/temporary file \(ENOENT\)/)])
})

test('maxBodyBytes bounds the file', async () => {
  const server = await faulty()
  const gateway = await gatewayTo(server, { route: { ...route, maxBodyBytes: 2 * MIB } })
  const headers = { ...CHUNKED, connection: 'keep-alive' }
  const { status } = await ask(gateway, '/', { method: 'POST', headers, body: Buffer.alloc(2 * MIB + 1) })
  expect([status, server.received]).toEqual([413, 0])
})

test('an upstream that reads a large body slowly does not use up the deadline', async () => {
  const server = await serve()
  const gateway = await frozenGatewayTo(server, { route: { ...route, deadlineMs: 1000 } })
  const answer = ask(gateway, '/', { method: 'POST', body: Buffer.alloc(48 * MIB) })
  const [request, response] = await once(server.server, 'request')
  await gateway.clock.advance(5000)
  response.end(`${(await buffer(request)).length}`)
  expect((await answer).text).toBe(`${48 * MIB}`)
})

test('an upstream that stops reading it gets 504', async () => {
  const gateway = await gatewayTo(await serve(), { route: { ...route, idleMs: 1500 } })
  expect((await ask(gateway, '/', { method: 'POST', body: Buffer.alloc(48 * MIB) })).status).toBe(504)
})
