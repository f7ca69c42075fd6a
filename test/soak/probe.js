// Preloaded into each process of the chain, so that the example needs no test code. It sees requests through Node's
// diagnostics channels, reports to the soak, and breaks connections when told to.
import { subscribe } from 'node:diagnostics_channel'
import { readdirSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { watchDeadlines } from './deadlines.js'

const HOP = process.env.SOAK_HOP
// What the example sets, on the gateway's routes and on each service's fetch.
const OWN_DEADLINE_MS = 2000
const TIMEOUT = 'request-timeout-ms'

const calls = watchDeadlines((problem) => process.send({ problem }))
const connections = new Set()
const requests = new Set()
const countDescriptors = () => readdirSync('/dev/fd').length
let descriptorsAtStart
let sawOutgoing = false

subscribe('tracing:net.server.listen:asyncEnd', () => {
  descriptorsAtStart = countDescriptors()
  console.log('Probe ready')
})

subscribe('net.server.socket', ({ socket }) => connections.add(socket.on('close', () => connections.delete(socket))))

subscribe('http.server.request.start', ({ request, response, socket }) => {
  const { method, url, headers } = request
  const query = new URLSearchParams(url.split('?')[1])
  requests.add(new WeakRef(request))
  if (method === 'POST' && !headers['idempotency-key']) process.send({ keyless: query.get('order') })
  // The handler runs, and its answer is lost.
  if (query.get('drop') === HOP && !headers['request-attempt']) setTimeout(() => socket.destroy(), 2)

  calls.begin(response, `incoming ${method} ${url}`, incomingLimit(request))
  response.on('close', () => calls.end(response))
})

// A caller that leaves ends the incoming request, and would hide a call below that carried on.
subscribe('undici:request:create', ({ request }) => {
  const { method, path, headers } = request
  const at = headers.findIndex((name) => name.toLowerCase?.() === TIMEOUT)
  sawOutgoing ||= at >= 0
  // Under an overload limit the gateway answers its caller on time, but keeps the slot until its route's deadline.
  const told = at < 0 || HOP === 'gateway' ? undefined : headers[at + 1]
  calls.begin(request, `outgoing ${method} ${path}`, limit(told))
})
for (const event of ['trailers', 'error']) subscribe(`undici:request:${event}`, ({ request }) => calls.end(request))

const limit = (timeout = Infinity) => Math.min(timeout, OWN_DEADLINE_MS)

function incomingLimit({ method, headers }) {
  if (method === 'GET' || HOP === 'gateway') return limit(headers[TIMEOUT])
  // A write lifts the caller's deadline. That leaves a service's own call to bound it, and stock makes none.
  return HOP === 'stock' ? Infinity : OWN_DEADLINE_MS
}

async function sample() {
  if (!sawOutgoing && HOP !== 'stock') process.send({ problem: 'the probe saw no outgoing call with a deadline' })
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

process.on('message', async (command) => {
  // Node never closes a socket that is reset while it is shutting down.
  if (command === 'reset') for (const socket of connections) if (socket.writable) socket.resetAndDestroy()
  if (command === 'sample') process.send({ sample: await sample() })
})
process.on('disconnect', () => process.exit())
