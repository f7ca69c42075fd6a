import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import fc from 'fast-check'
import { describe, expect, onTestFinished, test } from 'vitest'
import { ask, frozenGatewayTo, open } from '../../../test/support/gateway.ts'
import { scratchFolder } from '../../../test/support/programs.ts'
import { Spool } from './spool.ts'

test('a body comes back whole and with nothing of the last one, however it was cut up', () => {
  const source = randomBytes(1 << 21)
  const lengths = fc.array(fc.oneof(fc.nat(600_000), fc.constantFrom(1, 1 << 18, 1 << 19)), { maxLength: 5 })
  const property = fc.property(lengths, fc.boolean(), (sizes, joins) => {
    const spool = new Spool()
    const pieces = sizes.map((size) => source.subarray(size, 2 * size))
    for (const piece of pieces) spool.append(piece)
    const kept = joins ? spool.join() : Buffer.concat(spool.chunks())
    spool.recycle()
    const next = new Spool()
    next.append(Buffer.alloc(1 << 20))
    next.recycle()
    expect(kept.equals(Buffer.concat(pieces))).toBe(true)
  })
  fc.assert(property, { seed: 1 })
})

describe('a server that answers before it has read a body gets none of the next request in it', () => {
  /** On a Unix socket, whose buffer is too small for a block. */
  async function serveLocally(handler) {
    const path = join(scratchFolder('spool'), 'app.sock')
    const server = createServer(handler)
    await once(server.listen(path), 'listening')
    onTestFinished(() => server.close().closeAllConnections())
    return `unix:${path}`
  }

  test.each([
    [200, 500_000],
    [200, 1 << 20],
    [503, 1 << 20],
  ])('with %i, to %i bytes', async (status, size) => {
    let unread
    const handler = (request, response) => {
      if (unread) return void request.resume().on('end', () => response.end())
      unread = request
      response.writeHead(status).flushHeaders()
    }
    const gateway = await frozenGatewayTo([await serveLocally(handler), await serveLocally(handler)])
    const body = randomBytes(size)
    expect((await open(gateway, '/', { method: 'PUT' }).end(body).response).statusCode).toBe(200)
    await ask(gateway, '/', { method: 'PUT', body: Buffer.alloc(1 << 20) })
    expect((await buffer(unread)).equals(body)).toBe(true)
  })
})
