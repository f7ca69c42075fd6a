import type { Duplex } from 'node:stream'
import type { HeaderList } from '../header-list.ts'
import { Idle } from './idle.ts'

/** A response's head, for a socket that Node's server no longer writes to. */
export function formatHead(statusLine: string, headers: HeaderList): Buffer {
  const lines = headers.map((text, index) => (index % 2 === 0 ? `${text}: ` : `${text}\r\n`))
  return Buffer.from(`HTTP/1.1 ${statusLine}\r\n${lines.join('')}\r\n`, 'latin1')
}

/** Accepts a WebSocket, and passes its bytes both ways until either side closes or both fall silent. */
export function tunnel(client: Duplex, upstream: Duplex, headers: HeaderList, idleMs: number): void {
  const idle = new Idle(idleMs, () => {
    client.destroy()
    upstream.destroy()
  }).start()
  const join = (from: Duplex, to: Duplex) => {
    from.on('data', () => idle.touch())
    from.on('error', () => to.destroy())
    from.on('close', () => (to.destroyed ? idle.stop() : to.end(() => to.destroy())))
    from.pipe(to)
  }
  client.write(formatHead('101 Switching Protocols', ['connection', 'upgrade', 'upgrade', 'websocket', ...headers]))
  join(client, upstream)
  join(upstream, client)
}
