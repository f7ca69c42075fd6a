// Chains of gRPC, HTTP and Connect services, with our clients and with stock ones.
import { execFile, spawnSync } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { createFileRegistry, fromBinary } from '@bufbuild/protobuf'
import { FileDescriptorProtoSchema, MethodOptions_IdempotencyLevel } from '@bufbuild/protobuf/wkt'
import { Code, ConnectError, createClient } from '@connectrpc/connect'
import { connectNodeAdapter } from '@connectrpc/connect-node'
import { createConnectTransport } from '@connectrpc/connect-web'
import { status } from '@grpc/grpc-js'
import { expect, test } from 'vitest'
import { guardInterceptor, retryInterceptor } from '../src/grpc.ts'
import { createFetch, timeLeft, withDeadline } from '../src/index.ts'
import { guard } from '../src/node.ts'
import { settled } from './support/engine.ts'
import { Echo, grpcClient, STOCK_RETRIES, serveGrpc, unary } from './support/grpc.ts'
import { serve } from './support/http.ts'
import { isInstalled } from './support/programs.ts'

const OPTIONS = { attempts: 3, backoff: () => 0, deadlineMs: 500_000 }

const proto = fromBinary(FileDescriptorProtoSchema, Echo.service.Read.requestType.fileDescriptorProtos[0])
const ConnectEcho = createFileRegistry(proto, () => undefined).getService('test.Echo')
// The loader leaves methods' options out of the descriptor.
ConnectEcho.method.read.idempotency = MethodOptions_IdempotencyLevel.NO_SIDE_EFFECTS

/** A hop's handler fails as unavailable if `work` throws. Its `call` is a retrying client's. */
const HOPS = {
  async grpc(work, options) {
    // A fresh error, so that the verdict cannot travel in the trailers of the one from below.
    const handler = (method) => (_, answer) =>
      work(method).then(
        () => answer(null, {}),
        () => answer({ code: status.UNAVAILABLE }),
      )
    const { address, calls } = await serveGrpc(
      { Read: handler('Read'), Write: handler('Write') },
      { interceptors: [guardInterceptor()] },
    )
    const client = grpcClient(address, { interceptors: [retryInterceptor({ ...options, service: Echo.service })] })
    return { address, calls, call: (method) => unary(client, method) }
  },

  async http(work, options) {
    const guarded = guard()
    const { url } = await serve((req, res) =>
      guarded(req, res, () =>
        work(req.url.slice(1)).then(
          () => res.end(),
          () => res.writeHead(503).end(),
        ),
      ),
    )
    const fetch = createFetch(options)
    const call = async (method) => {
      const { ok } = await fetch(`${url}/${method}`, { method: method === 'Read' ? 'GET' : 'POST' })
      if (!ok) throw new Error('failed')
    }
    return { call }
  },

  // The recipe in docs/reference/grpc.md.
  async connect(work, options) {
    const handler = (method) => () =>
      work(method).then(
        () => ({}),
        () => Promise.reject(new ConnectError('failed', Code.Unavailable)),
      )
    const routes = (router) => router.service(ConnectEcho, { read: handler('Read'), write: handler('Write') })
    const guarded = guard()
    const adapter = connectNodeAdapter({ routes })
    const { url: baseUrl } = await serve((req, res) => guarded(req, res, () => adapter(req, res)))

    const retrying = createFetch(options)
    const safe = ConnectEcho.methods
      .filter((method) => method.idempotency)
      .map(({ name }) => `${baseUrl}/${ConnectEcho.typeName}/${name}`)
    const fetch = (url, init) => retrying(url, { ...init, idempotent: safe.includes(`${url}`) })
    const client = createClient(ConnectEcho, createConnectTransport({ baseUrl, fetch }))
    return { call: (method) => client[method.toLowerCase()]({}) }
  },
}

/** The top hop of a chain that ends in `leaf`. Only the top's client has the options in `top`. */
async function chain(kinds, leaf, top = {}) {
  let hop = { call: leaf }
  for (const [depth, kind] of [...kinds.entries()].reverse())
    hop = await HOPS[kind](hop.call, { ...OPTIONS, ...(depth === 0 && top) })
  return hop
}

function deadLeaf() {
  const leaf = async () => {
    leaf.calls++
    throw new Error('down')
  }
  leaf.calls = 0
  return leaf
}

const CHAINS = ['grpc grpc grpc', 'grpc http grpc', 'http grpc http', 'connect grpc connect']

test.each(CHAINS)(
  '%s: a dead leaf gets 3 calls for a read, whichever layer retries, and 1 for a write',
  async (kinds) => {
    for (const top of [{}, { layer: 'here' }]) {
      const leaf = deadLeaf()
      const { call } = await chain(kinds.split(' '), leaf, top)
      await expect(call('Read')).rejects.toThrow()
      expect(leaf.calls).toBe(3)
      await expect(call('Write')).rejects.toThrow()
      expect(leaf.calls).toBe(4)
    }
  },
)

test.each(CHAINS)('%s: the deadline reaches the leaf', async (kinds) => {
  let left = 0
  const { call } = await chain(kinds.split(' '), async () => {
    left = timeLeft()
  })
  await withDeadline(100_000, () => call('Read'))
  // gRPC rounds up at each hop.
  expect(left).toBeLessThan(100_010)
  expect(left).toBeGreaterThan(40_000)
})

test.each(['grpc', 'http', 'connect'])('a %s read that has made a gRPC write is not repeated', async (kind) => {
  const ledger = await HOPS.grpc(async () => {}, OPTIONS)
  const { call } = await chain(['grpc', kind], () => ledger.call('Write').then(deadLeaf()))
  await expect(call('Read')).rejects.toThrow()
  expect(ledger.calls).toHaveLength(1)
})

const PYTHON = '/usr/bin/python3'
const hasGrpcio = isInstalled(
  spawnSync(PYTHON, ['-c', 'import grpc']).status === 0 ? PYTHON : undefined,
  'grpcio',
  'apt-get install python3-grpcio',
)

const STOCK_CLIENTS = {
  'grpc-js': async (address) => status[(await settled(unary(grpcClient(address, STOCK_RETRIES), 'Read'))).code],
  async grpcio(address) {
    const script = join(import.meta.dirname, 'fixtures/grpc_stock_client.py')
    const { stdout } = await promisify(execFile)(PYTHON, [script, address, STOCK_RETRIES['grpc.service_config']])
    return stdout.trim()
  },
}

test.each(hasGrpcio ? ['grpc-js', 'grpcio'] : ['grpc-js'])('a stock %s client stops on our pushback', async (name) => {
  const leaf = deadLeaf()
  const top = await chain(['grpc', 'grpc'], leaf)
  expect([await STOCK_CLIENTS[name](top.address), top.calls.length, leaf.calls]).toEqual(['UNAVAILABLE', 1, 3])
  // Where nothing below has retried, the same client does.
  const alone = await chain(['grpc'], leaf)
  expect([await STOCK_CLIENTS[name](alone.address), alone.calls.length]).toEqual(['UNAVAILABLE', 4])
})
