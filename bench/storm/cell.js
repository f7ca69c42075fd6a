// Measures one contender under one fault, in a process of its own. Its proxies end with it.
import { setTimeout as sleep } from 'node:timers/promises'
import { recoveryMs, runLoad } from '../../src/lab/load.ts'
import { CLIENTS } from './clients.js'
import { DEADLINE_MS, FAULTS } from './faults.js'
import { GRPC_CLIENTS } from './grpc-clients.js'
import { PROXIES } from './proxies.js'

const { fault, contender, clients } = JSON.parse(process.argv[2])
const { connect, startDependency } = await import(contender in GRPC_CLIENTS ? './grpc-rig.js' : './rig.js')

const sum = (items, count) => items.reduce((total, item) => total + count(item), 0)
const urlsOf = (servers) => servers.map(({ url }) => url)

async function underLoad(contender, scenario, clients) {
  const { rate, fault, surge = 1, leadMs = 1000, forMs, afterMs = 0, layers, possible } = scenario
  const servers = await startDependency(contender, scenario.workMs, scenario)
  const upstreams = Array(clients).fill(urlsOf(servers))
  const { callers, idle } = await connect(contender, upstreams, { deadlineMs: DEADLINE_MS, layers })
  // A first call loads and compiles the client, which would put the load behind its schedule.
  await callers[0]()

  const latencies = []
  const counts = () => ({ requests: sum(servers, ({ received }) => received), successes: latencies.length })
  const countsAt = (ms) => (ms === 0 ? counts() : sleep(ms).then(counts))
  // With no time after it, the fault goes on while the last calls finish.
  const period = { atMs: leadMs, forMs: afterMs ? forMs : undefined }
  if (fault) for (const server of servers.slice(0, scenario.faultyServers)) server.play({ ...fault, ...period })
  const [before, after, load] = await Promise.all([
    countsAt(leadMs),
    countsAt(leadMs + forMs),
    runLoad({ rate, durationMs: leadMs + forMs + afterMs, surges: [{ ...period, times: surge }] }, async (index) => {
      const startedAt = performance.now()
      const succeeded = await callers[index % clients]()
      const ms = performance.now() - startedAt
      return succeeded && ms <= DEADLINE_MS && latencies.push(ms)
    }),
  ])
  await idle()

  const since = load.tallies.slice(leadMs / load.intervalMs)
  const calls = sum(since, (tally) => tally.calls)
  const lost = calls - sum(since, (tally) => tally.succeeded)
  const callsInFault = sum(since.slice(0, forMs / load.intervalMs), (tally) => tally.calls)
  return {
    success: 1 - lost / calls,
    lost,
    load: ((afterMs ? after : counts()).requests - before.requests) / callsInFault,
    goodput: possible && (after.successes - before.successes) / ((possible * forMs) / 1000),
    recoveryMs: afterMs ? recoveryMs(load, leadMs + forMs) : undefined,
    p99Ms: latencies.sort((a, b) => a - b)[Math.floor(latencies.length * 0.99)],
    lagMs: load.worstLagMs,
  }
}

async function alone(contender, { lone: { groups, size } }) {
  const dependencies = await Promise.all(Array.from({ length: groups }, () => startDependency(contender, 2)))
  const upstreams = dependencies.flatMap((servers) => Array(size).fill(urlsOf(servers)))
  const { callers } = await connect(contender, upstreams, {})
  let lost = 0
  let lagMs = 0
  await runLoad({ rate: 5, durationMs: groups * 200 }, async (group) => {
    const startedAt = performance.now()
    await Promise.all(dependencies[group].map((server) => server.play({ kind: 'restart', forMs: 1000 })))
    const calls = callers.slice(group * size, (group + 1) * size).map((call) => call())
    // A call that sets out late meets a shorter restart.
    lagMs = Math.max(lagMs, performance.now() - startedAt)
    const results = await Promise.all(calls)
    lost += results.filter((succeeded) => !succeeded).length
  })
  return { success: 1 - lost / callers.length, lost, lagMs }
}

const scenario = FAULTS[fault]
for (const event of ['disconnect', 'SIGINT', 'SIGTERM']) process.on(event, () => process.exit(1))
const figures = await (scenario.lone ? alone : underLoad)(
  { ...CLIENTS, ...PROXIES, ...GRPC_CLIENTS }[contender],
  scenario,
  clients,
)
process.send(figures, () => process.exit())
