// Preloaded into each process of the chain. It sees HTTP through Node's diagnostics channels and sockets, so that it
// takes nothing on the product's word. It reports on stdout and obeys signals, since a gateway's worker has no other
// line to the soak.
import cluster from 'node:cluster'
import { subscribe } from 'node:diagnostics_channel'
import { readdirSync } from 'node:fs'
import { Socket } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { watchDeadlines } from './deadlines.js'
import { OWN_DEADLINE_MS } from './services/shared.js'

const HOP = process.env.SOAK_HOP
const TIMEOUT = 'request-timeout-ms'

const report = (news) => console.log(`Probe ${JSON.stringify({ pid: process.pid, ...news })}`)
const connections = new Set()
const requests = new Set()
const countDescriptors = () => readdirSync('/dev/fd').length
let descriptorsAtStart

export const limit = (timeout = Infinity) => Math.min(timeout, OWN_DEADLINE_MS)
export const calls = watchDeadlines(
  (problem) => report({ problem }),
  (watching) => report({ watching }),
)

export function watched(kind, name, limitMs, promise) {
  calls.begin(promise, kind, name, limitMs)
  return promise.finally(() => calls.end(promise))
}

export function onArrival(request, order, isKeylessWrite) {
  requests.add(new WeakRef(request))
  if (isKeylessWrite) report({ keyless: order })
}

export function resetConnections() {
  // Node never closes a socket that is reset while it is shutting down, and one under TLS does not show that it is.
  for (const socket of connections) {
    if (HOP === 'gateway' || HOP === 'shop') socket.destroy()
    else if (socket.writable) socket.resetAndDestroy()
  }
}

subscribe('tracing:net.server.listen:asyncEnd', () => {
  descriptorsAtStart = countDescriptors()
  report({ ready: true })
})
// The gateway's first process listens on nothing.
cluster.once('listening', () => {
  descriptorsAtStart = countDescriptors()
})
cluster.on('exit', (_worker, code, signal) => {
  if (signal !== 'SIGKILL') report({ problem: `a worker exited with ${signal ?? code}` })
})

subscribe('net.server.socket', ({ socket }) => connections.add(socket.on('close', () => connections.delete(socket))))

subscribe('http.server.request.start', ({ request, response, socket }) => {
  const { method, url, headers } = request
  const query = new URLSearchParams(url.split('?')[1])
  onArrival(request, query.get('order'), method === 'POST' && !headers['idempotency-key'])
  // The handler runs, and its answer is lost.
  if (query.get('drop') === HOP && !headers['request-attempt']) setTimeout(() => socket.destroy(), 2)

  // In a service a write lifts the caller's deadline, which leaves its own call to bound it.
  const told = method === 'GET' || HOP === 'gateway' ? headers[TIMEOUT] : undefined
  calls.begin(response, 'incoming', `${method} ${url}`, limit(told))
  response.on('close', () => calls.end(response))
})

// A caller that leaves ends the incoming request, and would hide a call below that carried on.
subscribe('undici:request:create', ({ request }) => {
  const { method, path, headers } = request
  const at = headers.findIndex((name) => name.toLowerCase?.() === TIMEOUT)
  calls.begin(request, 'fetch', `${method} ${path}`, limit(at < 0 ? undefined : headers[at + 1]))
})
for (const event of ['trailers', 'error']) subscribe(`undici:request:${event}`, ({ request }) => calls.end(request))

/** The gateway writes HTTP itself, so no channel tells of it. A request is open until it is answered or hung up on. */
function watchOutgoing(socket, head) {
  const [name] = head.split(' HTTP/1.1')
  const told = new RegExp(`^${TIMEOUT}: (\\d+)`, 'im').exec(head)?.[1]
  if (!told) return report({ problem: `${name} was sent with no deadline` })
  // Under an overload limit the gateway answers its caller on time, but keeps the slot until its route's deadline.
  const [kind, limitMs] = /^may-linger:/im.test(head) ? ['outgoing under a limit', limit()] : ['outgoing', limit(told)]
  const { bytesRead } = socket
  calls.begin(socket, kind, name, limitMs, () => socket.destroyed || socket.bytesRead > bytesRead)
}

const doomed = new WeakSet()
function cutMarkedCommit(socket, bytes) {
  if (bytes.includes('cut-commit')) doomed.add(socket)
  // The server still gets it, and its answer is never read.
  else if (doomed.has(socket) && bytes.includes('commit\0')) process.nextTick(() => socket.destroy())
}

const { write } = Socket.prototype
Socket.prototype.write = function (chunk, ...rest) {
  if (typeof chunk !== 'string') cutMarkedCommit(this, chunk)
  else if (/^(GET|POST) \//.test(chunk)) watchOutgoing(this, chunk)
  return write.call(this, chunk, ...rest)
}

async function sample() {
  while (!calls.isIdle()) await sleep(10)
  // What finalizers let go of in one collection is freed by the next.
  for (let pass = 0; pass < 3; pass++) {
    gc()
    await sleep(10)
  }
  for (const request of requests) if (!request.deref()) requests.delete(request)
  const { heapUsed, arrayBuffers, rss } = process.memoryUsage()
  return { heap: heapUsed + arrayBuffers, rss, sockets: countDescriptors() - descriptorsAtStart, held: requests.size }
}

process.on('SIGURG', resetConnections)
process.on('SIGUSR2', async () => report({ sample: await sample() }))
process.on('disconnect', () => process.exit())
