// Runs a chain under seeded faults, and lists every promise that it broke.
//
//   createFetch ─TLS→ gateway (two workers) ─TLS→ shop ─axios→ orders ─fetch→ stock ─gRPC→ ledger ─Drizzle→ PostgreSQL
//
// Half of stock's calls go through the gateway again, on HTTP/2.
//
// A run has two halves, each of several rounds. A round is a stretch of load with one kill, one freeze, one reset of
// connections and one outage, on top of faults in single calls. In each half some processes take turns to be killed, and
// the others live through it all, since only a survivor can show a leak. Survivors are sampled at rest after each
// round. The first half of their rounds warms them up, and from then on they must not grow.
//
// The seed fixes the calls and the faults, though not how they interleave. No check depends on the machine's speed.
import { runLoad } from '../../src/lab/load.ts'
import { seededRandom } from '../../src/lab/random.ts'
import { Chain } from './chain.ts'
import { startDatabase } from './database.ts'
import { planFaults, playFaults } from './faults.ts'
import { Traffic } from './traffic.ts'

// Every survivor is next to a victim.
const HALVES = [
  { victims: ['gateway', 'orders', 'ledger'], survivors: ['shop', 'stock'] },
  { victims: ['worker 2', 'shop', 'stock', 'postgres'], survivors: ['gateway', 'worker 1', 'orders', 'ledger'] },
]
/** The kinds of call that each probe must have seen, or its silence about deadlines would mean nothing. */
const WATCHED = {
  'worker 1': ['incoming', 'outgoing', 'outgoing under a limit'],
  shop: ['incoming', 'outgoing'],
  orders: ['incoming', 'fetch'],
  stock: ['incoming', 'gRPC direct', 'gRPC gateway'],
  ledger: ['transaction', 'transaction before its commit', 'keyed transaction'],
}
const MAX_PENDING = 32
const MB = 2 ** 20

/** None grows with the length of a run, so a longer one finds smaller leaks. */
const LIMITS = {
  // Room for compiled code, and for as many connections and requests as the limits below allow.
  heap: { growth: 4 * MB },
  rss: { growth: 32 * MB },
  // Each call in flight may leave an idle connection on either side of a process, and writes outlast their callers.
  sockets: { most: 4 * MAX_PENDING },
  // Finished requests that are still reachable. A pooled connection keeps the context of the one that opened it.
  // Under axios, up to about three requests were seen for each open socket, and they go when the sockets do.
  held: { most: 8 * MAX_PENDING },
}

export async function soak({ seed, rate, roundMs, roundsPerHalf, onRound = () => {} }) {
  const problems = []
  const problem = (text) => problems.push(text)
  const random = seededRandom(seed)
  const unwatched = new Set(Object.entries(WATCHED).flatMap(([name, kinds]) => kinds.map((kind) => `${name}: ${kind}`)))
  const database = await startDatabase()
  const chain = new Chain(database, {
    problem,
    keyless: (hop, order) => traffic.onKeyless(hop, order),
    watching: (name, kind) => unwatched.delete(`${name}: ${kind}`),
  })
  const traffic = new Traffic(seed, chain.certificateFile, problem)
  const samples = {}
  const played = { kill: 0, freeze: 0, reset: 0, outage: 0 }

  async function playRound(victim, survivors) {
    await traffic.sendBatch(chain.url)
    const faults = planFaults(random, roundMs, victim)
    const load = runLoad({ rate, durationMs: roundMs, maxPending: MAX_PENDING }, () => traffic.send(chain.url))
    await playFaults(faults, { chain, traffic }).finally(() => load)
    for (const { kind } of faults) played[kind]++
    await traffic.recover(chain.url)
    for (const name of survivors) samples[name] = [...(samples[name] ?? []), await chain.sample(name)]
    onRound(faults, Object.fromEntries(survivors.map((name) => [name, samples[name].at(-1)])))
  }

  try {
    await chain.open()
    for (const { victims, survivors } of HALVES) {
      for (let round = 0; round < roundsPerHalf; round++) await playRound(victims[round % victims.length], survivors)
    }
  } catch (error) {
    problem(error.stack)
  }
  await chain.close()
  await traffic.close()
  const books = await database.readBooks().finally(database.stop)
  traffic.audit(books)
  for (const kind of unwatched) problem(`${kind} was never seen by the probe`)

  const usage = Object.entries(samples).flatMap(([name, series]) => summarise(name, series))
  for (const { name, measure, warm, last, most } of usage) {
    const limit = LIMITS[measure]
    if (last - warm > limit.growth) problem(`${name}: ${measure} grew from ${warm} to ${last}`)
    if (most > limit.most) problem(`${name}: ${measure} reached ${most} at rest`)
  }
  return { problems, usage, traffic, books, played }
}

function summarise(name, samples) {
  return Object.keys(LIMITS).map((measure) => {
    const values = samples.map((sample) => sample[measure])
    const warm = values[Math.ceil(values.length / 2) - 1]
    return { name, measure, warm, last: values.at(-1), most: Math.max(...values) }
  })
}
