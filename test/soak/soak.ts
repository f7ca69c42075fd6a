// Runs examples/chain under seeded faults, and lists every promise that it broke.
//
// A run has two halves, each of several rounds. A round is a stretch of load with one kill, one freeze, one reset of
// connections and one outage, on top of faults in single calls. In each half two processes take turns to be killed, and
// the other two live through it all, since only a survivor can show a leak. Survivors are sampled at rest after each
// round. The first half of their rounds warms them up, and from then on they must not grow.
//
// The seed fixes the calls and the faults, though not how they interleave. No check depends on the machine's speed.
import { runLoad } from '../../src/lab/load.ts'
import { seededRandom } from '../../src/lab/random.ts'
import { Chain, HOPS } from './chain.ts'
import { planFaults, playFaults } from './faults.ts'
import { Traffic } from './traffic.ts'

// Every survivor is next to a victim.
const VICTIMS = [
  ['gateway', 'orders'],
  ['shop', 'stock'],
]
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
  held: { most: 4 * MAX_PENDING },
}

export async function soak({ seed, rate, roundMs, roundsPerHalf, onRound = () => {} }) {
  const problems = []
  const problem = (text) => problems.push(text)
  const random = seededRandom(seed)
  const traffic = new Traffic(seed, problem)
  const chain = new Chain({
    problem,
    keyless: (hop, order) => traffic.onKeyless(hop, order),
    reserved: (order) => traffic.onReserved(order),
  })
  const samples = Object.fromEntries(HOPS.map((hop) => [hop, []]))

  async function playRound(victim, survivors) {
    const faults = planFaults(random, roundMs, victim)
    const load = runLoad({ rate, durationMs: roundMs, maxPending: MAX_PENDING }, () => traffic.send(chain.url))
    await playFaults(faults, { chain, traffic }).finally(() => load)
    await traffic.recover(chain.url)
    for (const hop of survivors) samples[hop].push(await chain.sample(hop))
    onRound(faults, Object.fromEntries(survivors.map((hop) => [hop, samples[hop].at(-1)])))
  }

  try {
    await chain.open()
    for (const victims of VICTIMS) {
      const survivors = HOPS.filter((hop) => !victims.includes(hop))
      for (let round = 0; round < roundsPerHalf; round++) await playRound(victims[round % 2], survivors)
    }
  } catch (error) {
    problem(error.stack)
  }
  await chain.close()
  traffic.close()

  const usage = HOPS.filter((hop) => samples[hop].length > 0).flatMap((hop) => summarise(hop, samples[hop]))
  for (const { hop, measure, warm, last, most } of usage) {
    const limit = LIMITS[measure]
    if (last - warm > limit.growth) problem(`${hop}: ${measure} grew from ${warm} to ${last}`)
    if (most > limit.most) problem(`${hop}: ${measure} reached ${most} at rest`)
  }
  return { problems, usage, traffic }
}

function summarise(hop, samples) {
  return Object.keys(LIMITS).map((measure) => {
    const values = samples.map((sample) => sample[measure])
    const warm = values[Math.ceil(values.length / 2) - 1]
    return { hop, measure, warm, last: values.at(-1), most: Math.max(...values) }
  })
}
