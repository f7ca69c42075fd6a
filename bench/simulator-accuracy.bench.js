// Whether the simulator tells the truth: four built-in scenarios, simulated and then played on real sockets.
//
// The real side is `createFetch` against `faultyServer` on loopback, in real time, behind `guard()` for stormless. Its
// calls begin at the instants at which the simulated ones did. Which requests fail, and the jitter, are left to chance.
// Each case has a process of its own, and four run at once, for about 35 s a strategy. "Lag" is how late the real
// load ever was: if it is large the machine was too busy for the row to mean anything.
//
//   npm run bench -- simulator-accuracy [none] [jitter] [stormless]     (default: the last two)
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { createFetch } from 'stormless'
import { guard } from 'stormless/node'
import { builtInScenario, faultyServer, simulate } from 'stormless/testing'
import { inProcess, printTable, reply } from './support/measure.js'

const SCENARIOS = ['partial', 'outage', 'metastable', 'overload']
const UNPROTECTED = { budget: false, breaker: false, layer: 'every' }
const POLICIES = { none: { ...UNPROTECTED, attempts: 1 }, jitter: UNPROTECTED, stormless: {} }

async function play(scenario, like, arrivals) {
  const { durationMs, clients, services, faults } = scenario
  const { workers, latencyMs } = services[scenario.dependency]
  const guarded = like === 'stormless' ? guard() : (_request, _response, next) => next()
  const counts = { calls: 0, requests: 0, successes: 0, lagMs: 0 }
  const middleware = (request, response, next) => {
    if (request.url === '/measured') counts.requests++
    guarded(request, response, next)
  }
  const server = await faultyServer({ workers, latencyMs, middleware, record: 0 })
  const fetch = createFetch({ ...clients[0].policy, ...POLICIES[like] })
  const get = async (path) => {
    const response = await fetch(server.url + path)
    await response.arrayBuffer()
    return response.ok
  }
  for (let round = 0; round < 20; round++) await Promise.all(Array.from({ length: workers }, () => get('/warm')))

  await server.play(...faults.filter(({ kind }) => kind !== 'surge').map(({ share, ...f }) => ({ ...f, rate: share })))
  const startedAt = performance.now()
  const elapsed = () => performance.now() - startedAt
  const calls = []
  for (const atMs of arrivals) {
    if (atMs > elapsed()) await sleep(atMs - elapsed())
    counts.lagMs = Math.max(counts.lagMs, elapsed() - atMs)
    if (atMs < durationMs) counts.calls++
    const count = (ok) => ok && elapsed() < durationMs && counts.successes++
    calls.push(get(atMs < durationMs ? '/measured' : '/after').then(count, () => {}))
  }
  await Promise.all(calls.slice(0, counts.calls))
  await server.close()
  const goodput = (counts.successes * 1000) / durationMs
  return { goodput, amplification: counts.requests / counts.calls, lagMs: counts.lagMs }
}

async function compare(name, like) {
  const builtIn = builtInScenario(name)
  const scenario = { ...builtIn, strategies: [builtIn.strategies.find((strategy) => strategy.like === like)] }
  // As in the simulator, load goes on until the last measured call has ended.
  const longer = { ...scenario, durationMs: scenario.durationMs + scenario.clients[0].policy.deadlineMs }
  const arrivals = []
  simulate(longer, { onCall: ({ startedAt }) => arrivals.push(startedAt) })
  const simulated = simulate(scenario).runs[0].figures
  arrivals.sort((a, b) => a - b)
  const real = await play(scenario, like, arrivals)
  const off = (key) => `${(100 * (simulated[key] / real[key] - 1)).toFixed(1)}%`
  return {
    scenario: name,
    strategy: like,
    'goodput, simulated': simulated.goodput.toFixed(1),
    'goodput, real': real.goodput.toFixed(1),
    'goodput off by': off('goodput'),
    'load, simulated': simulated.amplification.toFixed(3),
    'load, real': real.amplification.toFixed(3),
    'load off by': off('amplification'),
    'lag, ms': Math.round(real.lagMs),
  }
}

const args = process.argv.slice(2)
if (args[0] === '--case') reply(await compare(args[1], args[2]))
else {
  const rows = []
  for (const like of args.length > 0 ? args : ['jitter', 'stormless']) {
    if (!POLICIES[like]) throw new Error(`Choose strategies from: ${Object.keys(POLICIES).join(', ')}`)
    const run = (name) => inProcess(fileURLToPath(import.meta.url), '--case', name, like)
    rows.push(...(await Promise.all(SCENARIOS.map(run))))
  }
  printTable('The simulator against real sockets', rows)
}
