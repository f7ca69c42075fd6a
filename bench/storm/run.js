// Plays faults to stormless and its peers on real sockets: npm run bench:storm -- --help
//
// Method. The dependency has 10 workers, 40 ms of work and a first-in first-out queue, and finishes requests whose
// callers have left. Calls are evenly spaced and do not wait for each other. A call succeeds if it gets a whole 200
// within 3 s. Each contender has one configuration throughout, and each cell a fresh process. With 50 clients the same
// calls are dealt among 50 instances of the library; contenders that keep no state, and proxies, are run once.
//
//   succeed, lost  of the calls made from the start of the fault to the end of the run
//   load           requests that reached the dependency during the fault, for each call made during it
//   goodput        calls that succeeded during the fault, as a share of what the workers could have finished
//   normal after   from the end of the fault until 95% of every 100 ms of calls succeed
//   p99            of the calls that succeeded
//
// The dependency shares a process with the clients, so a limit on the calling side leaves its workers idle for a
// little longer between requests than it would across two machines.
//
// Cells run side by side. One whose load fell behind its schedule is marked, and should be run again by itself.
import { fork } from 'node:child_process'
import { availableParallelism } from 'node:os'
import { setTimeout as sleep } from 'node:timers/promises'
import { Command, Option } from 'commander'
import { printTable } from '../support/measure.js'
import { CLIENTS } from './clients.js'
import { FAULTS } from './faults.js'
import { GRPC_CLIENTS } from './grpc-clients.js'
import { PROXIES } from './proxies.js'
import { targetsOf } from './targets.js'

const CONTENDERS = { ...CLIENTS, ...PROXIES, ...GRPC_CLIENTS }
const MAX_LAG_MS = 100
const CELL_LIMIT_MS = 90_000
const START_GAP_MS = 800

const choice = (flags, names) => new Option(flags, 'only these').choices(names).default(names, 'all')
const options = new Command('npm run bench:storm --')
  .addOption(choice('--fault <names...>', Object.keys(FAULTS)))
  .addOption(
    choice('--contender <names...>', Object.keys(CONTENDERS)).default(
      Object.keys({ ...CLIENTS, ...PROXIES }),
      'all but those of gRPC',
    ),
  )
  .addOption(choice('--clients <counts...>', ['1', '50']))
  .option('--targets', 'only the cells that have a target')
  .option('--cores <count>', 'how many cores to fill; 0 runs one cell at a time', Number, availableParallelism())
  .addHelpText('after', '\nExample:\n  npm run bench:storm -- --fault blip outage --contender createFetch ky')
  .parse()
  .opts()

function isWanted(cell) {
  const scenario = FAULTS[cell.fault]
  const { start: isProxy, stateless, missing } = CONTENDERS[cell.contender]
  if (missing || (scenario.only === 'proxies' && !isProxy && !(cell.contender in GRPC_CLIENTS))) return false
  if (scenario.only === 'fleets' && (isProxy || (cell.clients === 1 && !stateless))) return false
  if (cell.clients > 1 && (isProxy || stateless || scenario.oneClient)) return false
  return !options.targets || targetsOf(cell).length > 0
}

const measure = (cell) =>
  new Promise((resolve) => {
    fork(new URL('cell.js', import.meta.url), [JSON.stringify(cell)], {
      serialization: 'advanced',
      timeout: CELL_LIMIT_MS,
    })
      .on('message', resolve)
      .on('close', () => resolve(undefined))
  })

async function measureAll(cells) {
  const running = new Set()
  let cpu = 0
  for (const [index, cell] of cells.entries()) {
    const cost = FAULTS[cell.fault].cpu
    while (running.size > 0 && cpu + cost > options.cores * 0.75) await Promise.race(running)
    if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${index + 1}/${cells.length} ${cell.fault}\r`)
    cpu += cost
    const done = measure(cell).then((figures) => {
      cell.figures = figures
      cpu -= cost
      running.delete(done)
    })
    running.add(done)
    // Starting a process is its busiest moment.
    await sleep(START_GAP_MS)
  }
  await Promise.all(running)
}

const percent = (share) => `${(Math.floor(share * 1000 + 1e-6) / 10).toFixed(1)}%`
const COLUMNS = [
  ['succeed', 'success', percent],
  ['lost', 'lost', (count) => count],
  ['load', 'load', (times) => `${times.toFixed(3)}×`],
  ['goodput', 'goodput', percent],
  [
    'normal after',
    'recoveryMs',
    (ms, { afterMs }) => (ms < Infinity ? `${(ms / 1000).toFixed(1)} s` : `over ${afterMs / 1000} s`),
  ],
  ['p99', 'p99Ms', (ms) => `${Math.round(ms)} ms`],
]

function notesOn(cell) {
  const { figures } = cell
  if (!figures) return 'FAILED TO RUN'
  const verdicts = targetsOf(cell).map(([words, test]) => `${words}: ${test(figures) ? 'met' : 'MISSED'}`)
  return [...verdicts, ...(figures.lagMs > MAX_LAG_MS ? [`LAGGED ${Math.round(figures.lagMs)} ms`] : [])].join('; ')
}

function print(fault, cells) {
  const columns = COLUMNS.filter(([, key]) => cells.some(({ figures }) => figures?.[key] !== undefined))
  const rows = cells.map((cell) => ({
    contender: cell.contender,
    clients: cell.clients,
    ...Object.fromEntries(
      columns.map(([heading, key, format]) => [
        heading,
        cell.figures?.[key] === undefined ? '-' : format(cell.figures[key], FAULTS[fault]),
      ]),
    ),
    target: notesOn(cell),
  }))
  printTable(`${fault}: ${FAULTS[fault].about}`, rows)
}

const cells = options.fault
  .flatMap((fault) =>
    options.clients.flatMap((count) => options.contender.map((contender) => ({ fault, contender, clients: +count }))),
  )
  .filter(isWanted)

for (const name of options.contender) {
  console.log(`${name.padEnd(25)}${CONTENDERS[name].missing ? 'SKIPPED: not installed' : CONTENDERS[name].about}`)
}
console.log()
const startedAt = performance.now()
await measureAll(cells)
for (const fault of new Set(cells.map((cell) => cell.fault))) {
  print(
    fault,
    cells.filter((cell) => cell.fault === fault),
  )
}
console.log(`${cells.length} cells in ${Math.round((performance.now() - startedAt) / 1000)} s`)
if (cells.some(({ figures }) => !figures)) process.exitCode = 1
