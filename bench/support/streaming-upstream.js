// node streaming-upstream.js PORT. Reads any body, then answers /…/chunked/N or /…/fixed/N with N bytes. Echoes WebSockets.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { finished } from 'node:stream/promises'
import { WebSocketServer } from 'ws'
import { writeBytes } from './proxy-clients.js'

const server = createServer({ keepAliveTimeout: 60_000 }, async (request, response) => {
  const [framing, bytes] = request.url.split('/').slice(-2)
  await finished(request.resume())
  if (framing === 'fixed') response.setHeader('content-length', bytes)
  await writeBytes(response, Number(bytes))
})
new WebSocketServer({ server }).on('connection', (socket) => socket.on('message', (data) => socket.send(data)))
await once(server.listen(Number(process.argv[2]), '127.0.0.1'), 'listening')
console.log('listening')
