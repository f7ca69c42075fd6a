// What guard() and the gateway do under overload when they are told no capacity. Name parts to run only those:
//   node bench/overload.bench.js goodput harm sockets long cpu
// goodput, harm   The real engine on the virtual clock, in the cases of test/support/overload-cases.ts. The seeds are
//                 new on each run, unless SEED gives the first; RUNS gives their number. Each cell is the mean, with
//                 the worst run in brackets. A goodput run is good at 90%, or 85% for a slowdown.
// sockets         The base setting on loopback: 10 workers, 40 ms of work, a 3 s deadline, Poisson arrivals, and a
//                 client that never retries. Goodput is answers in time during the fault, over what the workers can do.
// long            The same service, with event streams and uploads of 4 s and long polls of up to 2.5 s, which need
//                 no worker. The guard or the route gives all of them the 3 s deadline, so nothing sets them apart.
// cpu             Fastify with a handler that computes, offered twice what it can do, with a 1 s deadline. Its client
//                 opens a connection for each request, or keeps them and reuses the latest, as Node's agent does.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { inProcess, printTable } from './support/measure.js'
import { source, startStormless } from './support/processes.js'
import { scenarios } from './support/untold.js'

const PLAYERS = join(import.meta.dirname, 'support/untold.js')
const FIRST_SEED = Number(process.env.SEED ?? Date.now() % 1e9)
const HANDLERS = [
  '20 ms, new connections',
  '20 ms after a wait, new connections',
  '20 ms, kept connections',
  '5 ms, new connections',
  '5 ms, kept connections',
]
const FRONTS = ['guard', 'gateway']

const cases = () => source('test/support/overload-cases.ts')
const seeds = (count) => Array.from({ length: count }, (_, n) => FIRST_SEED + n)
const mean = (values) => values.reduce((sum, value) => sum + value) / values.length
const percent = (share, digits = 0) => (100 * share).toFixed(digits)
const seconds = (ms) => (ms === null || ms === Infinity ? 'never' : `${(ms / 1000).toFixed(1)} s`)
const columns = (settings, cell) => Object.fromEntries(Object.entries(settings).map(([name, s]) => [name, cell(s)]))
/** Large services take long to simulate, and vary least. */
const seedsFor = ({ workers }, count) =>
  seeds(Number(process.env.RUNS ?? (workers > 10 ? Math.ceil(count / 5) : count)))

async function goodput() {
  const { OVERLOADS, SETTINGS, survival } = await cases()
  for (const front of FRONTS) {
    const rows = Object.keys(OVERLOADS).map((fault, index) => {
      const count = index < 2 ? 20 : 3
      const play = (setting, adaptive, runs) =>
        seedsFor(setting, runs).map((seed) => survival(fault, setting, { front, seed, adaptive }))
      const cell = (runs) => {
        const shares = runs.map((run) => run.goodput)
        const recoveryMs = runs.map((run) => run.recoveryMs).sort((a, b) => a - b)[runs.length >> 1]
        const good = mean(shares.map((share) => Number(share >= (fault.includes('slower') ? 0.85 : 0.9))))
        return `${percent(mean(shares))} (${percent(Math.min(...shares))}), ${percent(good)}% good, ${seconds(recoveryMs)}`
      }
      const off = cell(play(SETTINGS.base, false, 3))
      return { fault, 'base, off': off, ...columns(SETTINGS, (setting) => cell(play(setting, true, count))) }
    })
    printTable(`The ${front}: goodput in percent, and the median time to recover. Seeds from ${FIRST_SEED}`, rows)
  }
}

async function harm() {
  const { HARMLESS, SETTINGS, success } = await cases()
  for (const front of FRONTS) {
    const rows = Object.keys(HARMLESS).map((name) => ({
      case: name,
      ...columns(SETTINGS, (setting) => {
        const runs = seedsFor(setting, 3).map((seed) => {
          const share = success(name, setting, { front, seed })
          return { share, loss: share < 1 ? success(name, setting, { front, seed, adaptive: false }) - share : 0 }
        })
        const worst = Math.max(...runs.map(({ loss }) => loss))
        return `${percent(mean(runs.map(({ share }) => share)), 1)}${worst >= 0.0005 ? ` (-${percent(worst, 1)})` : ''}`
      }),
    }))
    printTable(
      `The ${front}: percent that succeed (the worst loss against adaptive: false). Seeds from ${FIRST_SEED}`,
      rows,
    )
  }
}

function startGateway(servers, { long, deadlineMs }) {
  const routes = [{ path: '/', upstream: 'service', deadlineMs: long && deadlineMs }]
  return startStormless({ upstreams: { service: { servers } }, routes })
}

async function contend(scenario, contender) {
  const service = fork(PLAYERS, ['service', scenario, contender])
  const [url] = await once(service, 'message')
  const gateway = contender === 'gateway' ? await startGateway(url, scenarios[scenario]) : undefined
  try {
    return await inProcess(PLAYERS, 'client', scenario, gateway?.url ?? url)
  } finally {
    gateway?.child.kill('SIGKILL')
    service.kill('SIGKILL')
  }
}

function describe({ goodput, recoveryMs, succeeded, longSucceeded }) {
  const usual =
    goodput === undefined ? `${percent(succeeded, 1)}% succeed` : `${percent(goodput)}%, ${seconds(recoveryMs)}`
  return longSucceeded === undefined ? usual : `${usual}; long ${percent(longSucceeded, 1)}%`
}

async function onSockets(title, names) {
  const contenders = ['no guard', 'guard', 'gateway']
  const rows = []
  for (const scenario of names) {
    // These services only wait, so they can share the machine.
    const results = await Promise.all(contenders.map((contender) => contend(scenario, contender)))
    rows.push({ scenario, ...Object.fromEntries(contenders.map((name, index) => [name, describe(results[index])])) })
  }
  printTable(title, rows)
}

const sockets = () =>
  onSockets('On sockets: goodput, and the time to recover', [
    '2× overload',
    '5× slower',
    'a burst of 500',
    'a jump to 1.5 s',
  ])

const long = () =>
  onSockets(
    'Event streams, long polls and uploads beside ordinary requests',
    Object.keys(scenarios).filter((name) => scenarios[name].long),
  )

async function cpu() {
  const rows = []
  for (const scenario of HANDLERS) {
    const row = { handler: scenario }
    for (const contender of ['no guard', 'under-pressure', 'guard'])
      row[contender] = describe(await contend(scenario, contender))
    rows.push(row)
  }
  printTable('A CPU-bound handler at 2× overload: goodput, and the time to recover', rows)
}

const parts = { goodput, harm, sockets, long, cpu }
const asked = process.argv.slice(2)
const unknown = asked.find((name) => !Object.hasOwn(parts, name))
if (unknown) throw new Error(`No part is named ${unknown}. Known: ${Object.keys(parts).join(', ')}`)
for (const name of asked.length > 0 ? asked : Object.keys(parts)) await parts[name]()
