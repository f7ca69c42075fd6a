// What guard() and the gateway do under overload when they are told no capacity. Name parts to run only those:
//   node bench/overload.bench.js targets sockets       (the default)
//   node bench/overload.bench.js goodput harm single long cpu
// targets         The real engine on the virtual clock, with 1, 4 and 16 instances on one pool: 10 workers, 40 ms of
//                 varied work, a 3 s deadline, and faults of 20 deadlines. Goodput is answers in time during the fault,
//                 over what the workers can do. The seeds are new on each run, unless SEED gives the first; RUNS gives
//                 their number. A cell is the mean, with the worst run in brackets.
// sockets         The same faults on loopback, beside HAProxy and nginx: 10 workers (20 for the slowdown), a 1 s
//                 deadline, Poisson arrivals spread over the instances at random, and a client that never retries.
//                 Each proxy is a process. The guards are separate servers in the pool's process.
//                 ONLY is a pattern for "fault, contender".
// goodput, harm   Every case of test/support/overload-cases.ts in every setting, with INSTANCES instances (default 4).
// single          One instance on loopback, with 10 workers and a 3 s deadline: a short fault, a burst and a jump.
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

const { nginx, haproxy } = (await source('bench/storm/proxies.js')).PROXIES
const PROXIES = { nginx, haproxy }
const PLAYERS = join(import.meta.dirname, 'support/untold.js')
const FIRST_SEED = Number(process.env.SEED ?? Date.now() % 1e9)
const HANDLERS = [
  '20 ms, new connections',
  '20 ms after a wait, new connections',
  '20 ms, kept connections',
  '5 ms, new connections',
  '5 ms, kept connections',
]
const INSTANCES = Number(process.env.INSTANCES ?? 4)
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

const targetOf = (fault, instances) => (fault.startsWith('2×') ? 0.9 : instances === 16 ? 0.8 : 0.85)
const against = (share, target) => `${percent(target)}%${share < target ? ', MISSED' : ''}`

async function targets() {
  const { HARMLESS, SETTINGS, success, survival } = await cases()
  const { base } = SETTINGS
  const row = (label, fault, how, target) => {
    const play = (front, adaptive, runs) =>
      runs.map((seed) => survival(fault, base, { ...how, front, seed, adaptive }).goodput)
    const shares = FRONTS.map((front) => play(front, true, seedsFor(base, 3)))
    const [guard, gateway] = shares.map((runs) => `${percent(mean(runs))} (${percent(Math.min(...runs))})`)
    const off = percent(play('guard', false, seeds(1))[0])
    const worst = Math.min(...shares.map(mean))
    return {
      fault: label,
      instances: how.instances,
      guard,
      gateway,
      'adaptive: false': off,
      target: against(worst, target),
    }
  }
  const rows = ['2× overload', '5× slower'].flatMap((fault) =>
    [1, 4, 16].map((instances) => row(fault, `${fault}, varied work`, { instances }, targetOf(fault, instances))),
  )
  rows.push(row('5× slower for 8 s', '5× slower', { instances: 1, faultMs: 8000 }, 0.85))
  printTable(`Simulated: goodput in percent. Seeds from ${FIRST_SEED}`, rows)

  const harms = FRONTS.flatMap((front) =>
    [1, 4].map((instances) => {
      const how = { front, instances, seed: FIRST_SEED }
      const losses = Object.keys(HARMLESS).map((name) => {
        const share = success(name, base, how)
        return { name, loss: share < 1 ? success(name, base, { ...how, adaptive: false }) - share : 0 }
      })
      const { name, loss } = losses.reduce((worst, each) => (each.loss > worst.loss ? each : worst))
      const target = loss > 0.01 ? '1, MISSED' : '1'
      return { front, instances, 'worst loss': percent(loss, 1), target, case: loss > 0 ? name : '' }
    }),
  )
  printTable(`Simulated: points of success lost in ${Object.keys(HARMLESS).length} cases that need no limit`, harms)
}

async function goodput() {
  const { OVERLOADS, SETTINGS, survival } = await cases()
  for (const front of FRONTS) {
    const rows = Object.keys(OVERLOADS).map((fault, index) => {
      const count = index < 2 ? 5 : 2
      const play = (setting, adaptive, runs) =>
        seedsFor(setting, runs).map((seed) => survival(fault, setting, { front, seed, adaptive, instances: INSTANCES }))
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
          const how = { front, seed, instances: INSTANCES }
          const share = success(name, setting, how)
          return { share, loss: share < 1 ? success(name, setting, { ...how, adaptive: false }) - share : 0 }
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

/** Proxies by name. Each serves one upstream under the path that it gives. */
async function startProxy(contender, servers, { long, deadlineMs }, workers) {
  if (contender === 'gateway') {
    const routes = [{ path: '/', upstream: 'service', deadlineMs: long && deadlineMs }]
    return startStormless({ workers, upstreams: { service: { servers } }, routes })
  }
  const { url, stop } = await PROXIES[contender].start([servers], deadlineMs)
  return { url: `${url}/0`, stop }
}

async function contend(scenario, contender, instances = 1, workers = 1) {
  const isProxy = contender === 'gateway' || contender in PROXIES
  const service = fork(PLAYERS, ['service', scenario, contender, isProxy ? 1 : instances])
  const proxies = []
  try {
    const [urls] = await once(service, 'message')
    while (isProxy && proxies.length < instances) {
      proxies.push(await startProxy(contender, urls, scenarios[scenario], workers))
    }
    return await inProcess(PLAYERS, 'client', scenario, ...(isProxy ? proxies.map(({ url }) => url) : urls))
  } finally {
    service.kill('SIGKILL')
    await Promise.all(proxies.map(({ stop }) => stop()))
  }
}

/** Name, instances and workers. Those of one round run at once: they mostly wait, and so can share the machine. */
const ROUNDS = [
  [
    ['gateway', 16],
    ['guard', 16],
    ['haproxy', 4],
  ],
  [
    ['gateway', 4],
    ['guard', 4],
    ['nginx', 4],
  ],
  [
    ['gateway', 1],
    ['guard', 1],
    ['gateway', 1, 2],
  ],
]

async function sockets() {
  const only = new RegExp(process.env.ONLY ?? '')
  const rows = []
  for (const fault of ['2× overload', '5× slower']) {
    for (const round of ROUNDS) {
      const play = async ([name, instances, workers]) => {
        const contender = `${instances} × ${name}${workers ? `, workers: ${workers}` : ''}`
        if (!only.test(`${fault}, ${contender}`) || PROXIES[name]?.missing) return []
        const result = await contend(fault, name, instances, workers)
        const isOurs = FRONTS.includes(name)
        const target = isOurs ? against(result.goodput, targetOf(fault, instances)) : ''
        return {
          fault,
          contender,
          result: describe(result),
          target,
          told: name === 'haproxy' ? 'maxconn 5 each' : 'nothing',
        }
      }
      rows.push(...(await Promise.all(round.map(play))).flat())
    }
  }
  printTable('On sockets: goodput through a fault of 20 deadlines, and the time to recover', rows)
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

const single = () =>
  onSockets('One instance on sockets: goodput, and the time to recover', [
    '5× slower for 8 s',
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

const parts = { targets, sockets, goodput, harm, single, long, cpu }
const asked = process.argv.slice(2)
const unknown = asked.find((name) => !Object.hasOwn(parts, name))
if (unknown) throw new Error(`No part is named ${unknown}. Known: ${Object.keys(parts).join(', ')}`)
for (const name of asked.length > 0 ? asked : ['targets', 'sockets']) await parts[name]()
