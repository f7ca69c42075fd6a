// What the gRPC interceptors cost, and what they save: node bench/grpc.bench.js [overhead | storm]
//
// Overhead. A client and a server share a process, one for each contender, and keep 16 small unary calls in flight over
// loopback. The processes take turns, and each round is compared with the bare call's in the same turn. The figure is
// the CPU time of both sides. The interceptor gives each read a deadline, which grpc-js pays for with a timer on each
// side, so the bare call is measured with one too.
//
// Storm. The faults of bench/storm/run.js, by its method, with one client.
import { fork, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { median, printTable } from './support/measure.js'

const TARGET = 0.1
const IN_FLIGHT = 16
const CALLS = 800
const WARM_UP_ROUNDS = 10
const ROUNDS = 15

const CONTENDERS = {
  bare: {},
  'bare, with a deadline': { deadline: true },
  retryInterceptor: { retries: true },
  guardInterceptor: { guards: true },
  'both interceptors': { retries: true, guards: true },
}

async function serveRounds({ deadline, retries, guards }) {
  const { guardInterceptor, retryInterceptor } = await import('stormless/grpc')
  const { CHANNEL_OPTIONS, Echo, INSECURE, serveReads } = await import('./support/grpc.js')
  const { port } = await serveReads((call, answer) => answer(null, call.request), guards && [guardInterceptor()])
  const interceptors = retries && [retryInterceptor({ service: Echo.service })]
  const client = new Echo(`127.0.0.1:${port}`, INSECURE, { ...CHANNEL_OPTIONS, interceptors })
  const call = () =>
    new Promise((resolve, reject) => {
      const options = deadline ? { deadline: Date.now() + 10_000 } : {}
      client.Read({ text: 'order 1042', count: 3 }, options, (error) => (error ? reject(error) : resolve()))
    })
  const lane = async () => {
    for (let n = 0; n < CALLS / IN_FLIGHT; n++) await call()
  }
  process.on('disconnect', () => process.exit())
  process.on('message', async () => {
    const before = process.cpuUsage()
    await Promise.all(Array.from({ length: IN_FLIGHT }, lane))
    const { user, system } = process.cpuUsage(before)
    process.send((user + system) / CALLS)
  })
  process.send('ready')
}

async function overhead() {
  const runners = Object.keys(CONTENDERS).map((name) => ({
    name,
    child: fork(import.meta.filename, [name]),
    costs: [],
  }))
  const next = async ({ child }) => (await once(child, 'message', { signal: AbortSignal.timeout(30_000) }))[0]
  await Promise.all(runners.map(next))
  for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
    for (const runner of runners) {
      runner.child.send('go')
      const cost = await next(runner)
      if (round >= 0) runner.costs.push(cost)
    }
  }
  for (const { child } of runners) child.disconnect()
  const [bare, timed] = runners
  const added = ({ costs }, base) => median(costs.map((cost, round) => cost / base.costs[round])) - 1
  const percent = (share) => `${(share * 100).toFixed(1)}%`
  const rows = runners.map((runner) => ({
    contender: runner.name,
    'CPU a call': `${median(runner.costs).toFixed(0)} µs`,
    'over bare': percent(added(runner, bare)),
    'over bare with a deadline': CONTENDERS[runner.name].retries ? percent(added(runner, timed)) : '',
    target:
      runner === runners.at(-1)
        ? `under ${TARGET * 100}% over bare: ${added(runner, bare) < TARGET ? 'met' : 'MISSED'}`
        : '',
  }))
  printTable('A unary call, client and server together', rows)
}

function play(...choices) {
  const run = ['--import', 'tsx', join(import.meta.dirname, 'storm/run.js'), '--clients', '1', ...choices]
  if (spawnSync(process.execPath, run, { stdio: 'inherit' }).status !== 0) process.exitCode = 1
}

function storm() {
  play('--contender', 'grpc-js', 'interceptor')
  play('--contender', 'interceptor+guard', 'interceptor+guard+limit', '--fault', 'slow', 'overload')
}

const part = process.argv[2]
if (process.send) await serveRounds(CONTENDERS[part])
else if (part === undefined || part === 'overhead' || part === 'storm') {
  if (part !== 'storm') await overhead()
  if (part !== 'overhead') storm()
} else throw new Error(`No part is named ${part}. Known: overhead, storm`)
