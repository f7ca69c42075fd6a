// Wires one contender to the dependency, on loopback.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { faultyServer } from 'stormless/testing'
import { Agent, request } from 'undici'
import { WORK_MS, WORKERS } from './faults.js'

const guardWith = async (options) => (await import('stormless/node')).guard(options)
const times = (count, make) => Promise.all(Array.from({ length: count }, make))

/** The servers of one dependency. */
export function startDependency(contender, workMs = WORK_MS) {
  const count = contender.start ? 2 : 1
  return times(count, async () =>
    faultyServer({
      workers: WORKERS / count,
      latencyMs: workMs,
      record: 0,
      middleware: contender.guard && (await guardWith(contender.guard)),
    }),
  )
}

/**
 * Gives one caller for each list of server URLs in `upstreams`, with state of its own. A chain has only one.
 * `idle` resolves when no layer is still working.
 */
export const connect = (contender, upstreams, options) =>
  (contender.start ? throughProxies : throughClients)(contender, upstreams, options)

async function throughClients(contender, upstreams, { deadlineMs, layers = 1 }) {
  let working = 0
  const caller = (url) => {
    const get = contender.create(deadlineMs)
    return () => get(url).catch(() => false)
  }
  let callers = upstreams.map(([url]) => caller(url))
  for (let layer = 1; layer < layers; layer++) {
    const [below] = callers
    const guard = contender.ours ? await guardWith({}) : (_request, _response, next) => next()
    const service = createServer((incoming, response) =>
      guard(incoming, response, async () => {
        working++
        response.writeHead((await below()) ? 200 : 503).end()
        working--
      }),
    )
    await once(service.listen(0, '127.0.0.1'), 'listening')
    callers = [caller(`http://127.0.0.1:${service.address().port}`)]
  }
  const idle = async () => {
    while (working > 0) await sleep(100)
  }
  return { callers, idle }
}

async function throughProxies(contender, upstreams, { deadlineMs, layers = 1 }) {
  let below = upstreams
  // A proxy retries on another server, so each inner layer has two.
  for (let layer = 1; layer < layers; layer++) {
    const pair = await times(2, () => contender.start(below, deadlineMs))
    below = [pair.map(({ url }) => url)]
  }
  const { url } = await contender.start(below, deadlineMs)
  const dispatcher = new Agent()
  const get = async (path) => {
    const { statusCode, body } = await request(url + path, {
      dispatcher,
      signal: deadlineMs && AbortSignal.timeout(deadlineMs),
    })
    await body.arrayBuffer()
    return statusCode === 200
  }
  return { callers: upstreams.map((_, i) => () => get(`/${i}/`).catch(() => false)), idle: async () => {} }
}
