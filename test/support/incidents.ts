// Real upstreams in trouble, for tests of what the status page and the alerts make of them.
import { expect } from 'vitest'
import { VirtualClock } from '../../src/lab/virtual-clock.ts'
import { watched } from './admin.ts'
import { ask, open } from './gateway.ts'
import { closedServer, serve } from './http.ts'
import { until } from './waiting.ts'

const CALLS = 10
const answer = (status) => (_, response) => response.writeHead(status).end()
const never = () => {}

/** By name: how the upstream answers its nth request, and what the gateway and the clients do that is not usual. */
const INCIDENTS = {
  sound: { handle: answer(200) },
  refuses: { upstream: { breaker: { failures: 4, holdMs: 0 } } },
  unavailable: { handle: answer(503) },
  errs: { handle: answer(500) },
  flaky: { handle: (request, response, nth) => answer(nth === 5 ? 500 : 200)(request, response) },
  cuts: { handle: (_, response) => response.write('half', () => response.destroy()) },
  hangs: { handle: never, clients: 'wait' },
  late: { handle: never, route: { deadlineMs: 200 } },
  deserted: { handle: never, clients: 'leave' },
  // It holds its one slot until the others have been shed.
  full: { handle: never, upstream: { concurrency: 1 }, route: { deadlineMs: 300 }, clients: 'rush' },
}

/** One gateway, with an upstream for each incident. `play` sends ten calls to each, and gives what each side saw. */
export async function incidents(names = Object.keys(INCIDENTS), lifecycle = undefined) {
  const seen = Object.fromEntries(names.map((name) => [name, { received: 0, succeeded: 0 }]))
  const upstreams = {}
  for (const name of names) {
    const { handle, upstream } = INCIDENTS[name]
    const count = (request, response) => handle(request, response, ++seen[name].received)
    const { url } = await (handle ? serve(count) : closedServer())
    upstreams[name] = { servers: [url], connectTimeoutMs: 60_000, breaker: false, ...upstream }
  }
  const routes = names.map((name) => {
    return { path: `/${name}`, upstream: name, attempts: 1, deadlineMs: 600_000, ...INCIDENTS[name].route }
  })
  // The admin port's time stands still, so its figures do not fade while a busy machine gets round to them.
  const clock = new VirtualClock()
  const gateway = await watched({ listen: 0, limits: { drainMs: 1 }, upstreams, routes }, { lifecycle, clock })

  async function call(name) {
    const { status } = await ask(gateway, `/${name}`).catch(() => ({}))
    if (status === 200) seen[name].succeeded++
  }
  async function send(name) {
    const { clients } = INCIDENTS[name]
    if (clients === 'rush') return Promise.all(Array.from({ length: CALLS }, () => call(name)))
    if (!clients) {
      for (let n = 0; n < CALLS; n++) await call(name)
      return
    }
    const requests = Array.from({ length: CALLS }, () => open(gateway, `/${name}`).end())
    await until(() => expect(seen[name].received).toBe(CALLS))
    if (clients === 'leave') for (const request of requests) request.destroy()
  }
  return { gateway, seen, play: (some = names) => Promise.all(some.map(send)) }
}
