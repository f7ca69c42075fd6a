// Loopback servers that each fail every request in one way, below the level of a status.
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { constants, createSecureServer } from 'node:http2'
import { createServer } from 'node:net'
import { onTestFinished } from 'vitest'
import { writeCertificate } from './certificate.ts'
import { scratchFolder } from './programs.ts'

const ignore = () => {}

/** Listens until the test ends, and returns the port. */
export async function listen(server) {
  const sockets = []
  server.on('connection', (socket) => sockets.push(socket.on('error', ignore)))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => {
    server.close()
    for (const socket of sockets) socket.destroy()
  })
  return server.address().port
}

async function onFirstBytes(act, scheme = 'http') {
  return `${scheme}://127.0.0.1:${await listen(createServer((socket) => socket.once('data', () => act(socket))))}`
}

const cut = (rest) =>
  onFirstBytes((socket) => socket.end(`HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n${rest}`))

/** A URL for each way that an HTTP/1.1 exchange can break. */
export const brokenHttp = async () => ({
  handshakeEnded: await onFirstBytes((socket) => socket.end(), 'https'),
  handshakeReset: await onFirstBytes((socket) => socket.resetAndDestroy(), 'https'),
  dropped: await onFirstBytes((socket) => socket.end()),
  reset: await onFirstBytes((socket) => socket.resetAndDestroy()),
  cutLength: await cut('Content-Length: 100\r\n\r\n{"a"'),
  cutChunks: await cut('Transfer-Encoding: chunked\r\n\r\n4\r\n{"a"\r\n'),
  cutAfterClose: await cut('Connection: close\r\nContent-Length: 100\r\n\r\n{"a"'),
})

let files: { cert: string; key: string }

/** A certificate for localhost, and its file. Deno does not accept an authority's as a server's own. */
export function localCertificate() {
  files ??= writeCertificate(scratchFolder('tls'), 'localhost', ['-addext', 'basicConstraints=CA:FALSE'])
  return { file: files.cert, cert: readFileSync(files.cert), key: readFileSync(files.key) }
}

/** The URL of an HTTP/2 server with `localCertificate()`. */
export async function serveHttp2(onStream) {
  const server = createSecureServer(localCertificate()).on('stream', (stream) => onStream(stream.on('error', ignore)))
  return `https://localhost:${await listen(server)}`
}

/** A URL for each way that an HTTP/2 stream can break. */
export const brokenHttp2 = async () => ({
  refused: await serveHttp2((stream) => stream.close(constants.NGHTTP2_REFUSED_STREAM)),
  internalError: await serveHttp2((stream) => stream.close(constants.NGHTTP2_INTERNAL_ERROR)),
  cancelled: await serveHttp2((stream) => stream.close(constants.NGHTTP2_CANCEL)),
  goAway: await serveHttp2(({ session }) => session.destroy(constants.NGHTTP2_INTERNAL_ERROR)),
})
