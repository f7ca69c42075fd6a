import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'

/**
 * Stands between clients and a loopback server. `delayMs` puts the server that far away. `cuts` sees each chunk, in
 * either direction, and returns true to lose it and close the connection. `port` may be changed, as a failover does.
 */
export async function startRelay(port: number, { delayMs = 0 } = {}) {
  const sockets = new Set<Socket>()
  let paused = false
  const target = { port, cuts: (_chunk: Buffer): boolean => false }

  function pass(from: Socket, to: Socket, ms: number) {
    const later = (step: () => void) => (ms > 0 ? setTimeout(step, ms) : step())
    sockets.add(from)
    from.setNoDelay().on('error', () => {})
    from.on('data', (chunk) => (target.cuts(chunk) ? from.destroy() : later(() => to.write(chunk))))
    if (paused) from.pause()
    from.on('close', () => sockets.delete(from) && later(() => to.end()))
  }

  const server = createServer((client) => {
    const upstream = connect(target.port, '127.0.0.1')
    pass(client, upstream, delayMs)
    pass(upstream, client, 0)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return {
    target,
    port: (server.address() as AddressInfo).port,
    /** Passes nothing for `ms`, as if the server were frozen. */
    async pause(ms: number) {
      paused = true
      for (const socket of sockets) socket.pause()
      await sleep(ms)
      paused = false
      for (const socket of sockets) socket.resume()
    },
    stop() {
      server.close()
      for (const socket of sockets) socket.destroy()
    },
  }
}
