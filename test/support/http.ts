import { once } from 'node:events'
import { createServer } from 'node:http'
import { onTestFinished } from 'vitest'
import { faultyServer } from '../../src/lab/faulty-server.ts'

/** A loopback server that closes with the test. `sockets` holds its open connections. */
export async function serve(handler, create = createServer) {
  const server = create(handler)
  const state = { server, url: '', port: 0, sockets: new Set(), connections: 0 }
  server.on('connection', (socket) => {
    state.connections++
    state.sockets.add(socket.on('close', () => state.sockets.delete(socket)))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => server.close().closeAllConnections())
  state.port = server.address().port
  state.url = `http://127.0.0.1:${state.port}`
  return state
}

/** A faulty server that closes with the test. */
export async function faulty(options) {
  const server = await faultyServer(options)
  onTestFinished(() => server.close())
  return server
}

/** A faulty server whose port is closed until `play()`. */
export const closedServer = (options) => faulty({ ...options, faults: [{ kind: 'restart' }] })
