// How fast the simulator runs, and whether its time and memory grow faster than the run's length.
//
// Each row is the median of three fresh processes. Each calls `simulate()` once, cold, for one strategy, so the time
// includes compiling. Load is 2,000 calls a second on a service at 80% of its capacity. In "storm", of every 100 s it
// fails all requests for 10, fails 30% for 20, and is five times slower for 5; "chain" is that behind two more services.
// "Live heap" is the most that survives a full collection at any of 20 points in a further run.
import { fileURLToPath } from 'node:url'
import { parseScenario, simulate } from 'stormless/testing'
import { inProcess, median, printTable, reply } from './support/measure.js'

const CYCLE_MS = 100_000
const orders = { workers: 100, latencyMs: { mean: 40 } }
const storm = (cycles) =>
  Array.from({ length: cycles }, (_, cycle) => [
    { kind: 'error', atMs: cycle * CYCLE_MS + 10_000, forMs: 10_000 },
    { kind: 'error', share: 0.3, atMs: cycle * CYCLE_MS + 40_000, forMs: 20_000 },
    { kind: 'slow', latencyMs: 200, atMs: cycle * CYCLE_MS + 70_000, forMs: 5_000 },
  ]).flat()

const SHAPES = {
  healthy: () => ({ services: { orders } }),
  storm: (cycles) => ({ services: { orders }, faults: storm(cycles) }),
  chain: (cycles) => ({ services: { web: { calls: 'api' }, api: { calls: 'orders' }, orders }, faults: storm(cycles) }),
}

const CASES = [
  ['healthy', 'stormless', 1],
  ['healthy', 'stormless', 10],
  ['storm', 'stormless', 1],
  ['storm', 'stormless', 10],
  ['storm', 'jitter', 1],
  ['chain', 'stormless', 1],
]

function measure(shape, strategy, cycles, what) {
  const scenario = parseScenario({
    durationMs: cycles * CYCLE_MS,
    clients: { rate: 2000, policy: { deadlineMs: 3000 } },
    strategies: strategy,
    ...SHAPES[shape](cycles),
  })
  let heap = 0
  let looks = 0
  const onProgress = (share) => {
    if (what !== 'heap' || share * 20 < looks + 1) return
    looks++
    globalThis.gc()
    heap = Math.max(heap, process.memoryUsage().heapUsed)
  }
  const startedAt = performance.now()
  const { calls } = simulate(scenario, { onProgress }).runs[0].figures
  return { calls, seconds: (performance.now() - startedAt) / 1000, heap, rssKib: process.resourceUsage().maxRSS }
}

const [shape, strategy, cycles, what] = process.argv.slice(2)
if (what) reply(measure(shape, strategy, Number(cycles), what))
else {
  const rows = []
  for (const each of CASES) {
    const run = (what) => inProcess(fileURLToPath(import.meta.url), ...each, what)
    const runs = [await run('time'), await run('time'), await run('time')]
    const seconds = median(runs.map((result) => result.seconds))
    rows.push({
      scenario: each[0],
      strategy: each[1],
      calls: runs[0].calls.toLocaleString('en'),
      seconds: seconds.toFixed(2),
      'calls a second': Math.round(runs[0].calls / seconds).toLocaleString('en'),
      'live heap, MB': ((await run('heap')).heap / 1e6).toFixed(1),
      'peak RSS, MB': Math.round(median(runs.map((result) => result.rssKib)) / 1024),
    })
  }
  printTable('Simulator speed', rows)
}
