// The interoperability cases' server and client on grpc-js. peer.py is the same on Python's grpcio.
import { promisify } from 'node:util'
import * as grpc from '@grpc/grpc-js'
import { onTestFinished } from 'vitest'
import { INITIAL, TRAILING } from './cases.ts'

const GZIP = { 'grpc.default_compression_algorithm': grpc.compressionAlgorithms.gzip }

const encode = (message) => Buffer.from(JSON.stringify(message).replace(/^{}$/, ''))
const decode = (bytes) => JSON.parse(bytes.toString() || '{}')

/** The echoed metadata of this name. */
function only(name, metadata) {
  const kept = new grpc.Metadata()
  for (const value of metadata.get(name)) kept.add(name, value)
  return kept
}

/** On the wire every kind of call is a duplex one. grpc-js cannot compress a response. */
function answer(call) {
  if (call.metadata.get(INITIAL).length > 0) call.sendMetadata(only(INITIAL, call.metadata))
  let total = 0
  call.on('data', ({ sizes = [], payload = '', code, details }) => {
    total += payload.length
    if (code) call.emit('error', { code, details })
    for (const size of sizes) call.write({ payload: '0'.repeat(size) })
  })
  call.on('end', () => {
    if (call.writableEnded) return
    if (call.getPath().endsWith('/EmptyCall')) call.write({})
    if (call.getPath().endsWith('/StreamingInputCall')) call.write({ total })
    call.end(only(TRAILING, call.metadata))
  })
}

export async function serve() {
  const server = new grpc.Server()
  for (const method of ['Empty', 'Unary', 'StreamingInput', 'StreamingOutput', 'FullDuplex'])
    server.register(`/grpc.testing.TestService/${method}Call`, answer, encode, decode, 'bidi')
  const port = await promisify(server.bindAsync).call(server, '127.0.0.1:0', grpc.ServerCredentials.createInsecure())
  onTestFinished(() => server.forceShutdown())
  return port
}

function run(client, { path, requests, metadata = {}, inTurn, cancel, timeoutMs }) {
  const sent = new grpc.Metadata()
  for (const [name, value] of Object.entries(metadata))
    sent.add(name, name === TRAILING ? Buffer.from(value, 'hex') : value)
  const call = client.makeBidiStreamRequest(path, encode, decode, sent, {
    deadline: Date.now() + (timeoutMs ?? Infinity),
  })
  const seen = { sizes: [], metadata: {} }
  const left = [...requests]
  const next = () => {
    // Cancelled in the turn that made it, grpc-js opens the stream all the same, and never resets it.
    if (left.length === 0) return cancel ? setImmediate(() => call.cancel()) : call.end()
    call.write(left.shift())
    if (!inTurn) next()
  }
  call.on('metadata', (initial) => Object.assign(seen.metadata, only(INITIAL, initial).getMap()))
  call.on('data', ({ payload = '', total = payload.length }) => {
    seen.sizes.push(total)
    if (inTurn) next()
  })
  call.on('error', () => {})
  next()
  return new Promise((resolve) =>
    call.on('status', ({ code, details, metadata: trailing }) => {
      for (const value of trailing.get(TRAILING)) seen.metadata[TRAILING] = value.toString('hex')
      setImmediate(resolve, { ...seen, code, details })
    }),
  )
}

export async function runAll(address, calls) {
  const [plain, compressing] = [{}, GZIP].map(
    (options) =>
      new grpc.Client(address, grpc.credentials.createInsecure(), { 'grpc.enable_http_proxy': 0, ...options }),
  )
  const results = []
  for (const call of calls) results.push(await run(call.compress ? compressing : plain, call))
  for (const client of [plain, compressing]) client.close()
  return results
}
