// The service of test/fixtures/echo.proto, on grpc-js.
import { join } from 'node:path'
import { Readable } from 'node:stream'
import { promisify } from 'node:util'
import * as grpc from '@grpc/grpc-js'
import { loadSync } from '@grpc/proto-loader'
import { onTestFinished } from 'vitest'

const ECHO_PROTO = join(import.meta.dirname, '../fixtures/echo.proto')
export const { Echo } = grpc.loadPackageDefinition(loadSync(ECHO_PROTO, { defaults: true })).test

const echo = (call, answer) => answer(null, call.request)

function* copies(note) {
  for (let count = 0; count < note.count; count++) yield { ...note, count }
}

export const ECHO_HANDLERS = {
  Read: echo,
  Put: echo,
  Write: echo,
  Download: (call) => void Readable.from(copies(call.request)).pipe(call),
  Upload(call, answer) {
    const texts = []
    call.on('data', ({ text }) => texts.push(text))
    call.on('end', () => answer(null, { text: texts.join(''), count: texts.length }))
  },
  Chat: (call) => void call.pipe(call),
}

export const metadata = (entries = {}) => grpc.Metadata.fromHttp2Headers(entries)

/** A handler, for any kind of method, that ends its call with this code and these trailers. */
export const failing = (code, trailers) => (call, answer) => {
  const error = { code, details: 'as planned', metadata: metadata(trailers) }
  if (answer) answer(error)
  else call.emit('error', error)
}

/** A loopback server that closes with the test. `calls` has the method and metadata of each call that ran. */
export async function serveGrpc(handlers = {}, { port = 0, credentials, ...options } = {}) {
  const server = new grpc.Server(options)
  const calls = []
  const counted = Object.entries({ ...ECHO_HANDLERS, ...handlers }).map(([method, handler]) => [
    method,
    (call, answer) => {
      calls.push({ method, metadata: call.metadata.getMap() })
      return handler(call, answer)
    },
  ])
  server.addService(Echo.service, Object.fromEntries(counted))
  credentials ??= grpc.ServerCredentials.createInsecure()
  const bound = await promisify(server.bindAsync).call(server, `127.0.0.1:${port}`, credentials)
  onTestFinished(() => server.forceShutdown())
  return { server, calls, port: bound, address: `127.0.0.1:${bound}`, url: `http://127.0.0.1:${bound}` }
}

/** A client with a connection of its own, which closes with the test. */
export function grpcClient(address, { credentials = grpc.credentials.createInsecure(), ...options } = {}) {
  const channel = { 'grpc.enable_http_proxy': 0, 'grpc.use_local_subchannel_pool': 1 }
  const client = new Echo(address, credentials, { ...channel, ...options })
  onTestFinished(() => client.close())
  return client
}

/** A unary call as a promise. After the note come grpc-js's own arguments: metadata, options or both. */
export const unary = (client, method, note = {}, ...rest) => promisify(client[method]).call(client, note, ...rest)

/** Channel options that give a stock client a retry policy of gRPC's own: 4 attempts for any method. */
export const STOCK_RETRIES = {
  'grpc.service_config': JSON.stringify({
    methodConfig: [
      {
        name: [{ service: 'test.Echo' }],
        retryPolicy: {
          maxAttempts: 4,
          initialBackoff: '0.001s',
          maxBackoff: '0.001s',
          backoffMultiplier: 1,
          retryableStatusCodes: ['UNAVAILABLE'],
        },
      },
    ],
  }),
}
