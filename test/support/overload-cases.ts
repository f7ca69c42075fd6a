// What the adaptive limit must not harm, and what it must survive. The tests and bench/overload.bench.js share these.
import { recoveryMs } from '../../src/lab/load.ts'
import { sampler } from '../../src/lab/simulator/latency.ts'
import { play } from './overload-rig.ts'

const WORK_MS = 40
const FAULT_AT = 4000
const INTERVAL_MS = 100

export const SETTINGS = {
  base: { workers: 10, deadlineMs: 3000, clients: 1 },
  '50 clients': { workers: 10, deadlineMs: 3000, clients: 50 },
  '1 worker': { workers: 1, deadlineMs: 3000, clients: 1 },
  '100 workers': { workers: 100, deadlineMs: 3000, clients: 1 },
  '300 ms': { workers: 10, deadlineMs: 300, clients: 1 },
  '10 s': { workers: 10, deadlineMs: 10_000, clients: 1 },
}

const capacityOf = (workers, workMs = WORK_MS) => (workers * 1000) / workMs
const during = (now, forMs) => now >= FAULT_AT && now < FAULT_AT + forMs
/** Log-normal around 1, with a 99th percentile of `p99`. */
const spread = (random, p99) => sampler({ p50: 1, p99 }, random)()
const between = (from, to, share) => from + (to - from) * Math.min(1, Math.max(0, share))

/** Steady traffic at `load` times the capacity of the setting's workers. */
const steady = ({ workers, deadlineMs }, load, more = {}) => ({ rate: load * capacityOf(workers), deadlineMs, ...more })
const limited = ({ workers }, traffic, workMs = () => WORK_MS) => ({ durationMs: 24_000, workers, workMs, traffic })
const ample = (setting, workMs, ...more) => ({ durationMs: 28_000, workMs, traffic: [steady(setting, 0.8), ...more] })
/** A burst that takes `share` of the deadline to work off. */
const burstOf = ({ workers, deadlineMs }, share, overMs = 0) => ({
  deadlineMs,
  burst: { atMs: FAULT_AT, overMs, calls: Math.floor((capacityOf(workers) * deadlineMs * share) / 1000) },
})
const ramp = (share, deadlines) => (s) =>
  ample(s, (now) => between(WORK_MS, s.deadlineMs * share, (now - FAULT_AT) / (s.deadlineMs * deadlines)))
const longPolls = (s) =>
  steady(s, 0.1, { deadlineMs: 60_000, asideMs: (random) => 30_000 * random(), background: true })
const batchJob = ({ workers, deadlineMs }) => ({
  deadlineMs,
  loops: Math.floor((capacityOf(workers) * deadlineMs * 0.75) / 1000),
})
const cacheHits = (s) => steady(s, 0.1, { asideMs: () => 1, background: true })
const beside = (story, group) => ({ ...story, traffic: [...story.traffic, group] })
const tinyDeadlines = (s, load) => steady(s, load, { deadlineMs: 5, background: true })

export const HARMLESS = {
  'a burst that takes 2/3 of the deadline': (s) => limited(s, [burstOf(s, 2 / 3)]),
  'that burst, spread out, over other traffic': (s) =>
    limited(s, [steady(s, 0.3), burstOf(s, 2 / 3, s.deadlineMs / 5)]),
  '90% load; 5% of requests take 1 s': (s) =>
    limited(s, [steady(s, (0.9 * WORK_MS) / 59.5)], (_, random) => (random() < 0.05 ? 1000 : 10)),
  'steady at 75% of the deadline, from cold': (s) => ample(s, () => s.deadlineMs * 0.75),
  'a jump to half the deadline': (s) => ample(s, (now) => (during(now, 20_000) ? s.deadlineMs / 2 : WORK_MS)),
  'that jump, with varied latency': (s) =>
    ample(s, (now, random) => (during(now, 20_000) ? s.deadlineMs / 2 : WORK_MS) * spread(random, 2)),
  'that jump, and callers leave at a fifth of the deadline': (s) => ({
    ...ample(s, (now) => (during(now, 20_000) ? s.deadlineMs / 2 : WORK_MS)),
    traffic: [steady(s, 0.8, { announces: false })],
    ownDeadlineMs: s.deadlineMs * 5,
  }),
  'long polls beside 80% load': (s) => limited(s, [steady(s, 0.8), longPolls(s)]),
  'a majority of polls that outlast the deadline': (s) =>
    limited(s, [
      steady(s, 0.1),
      steady(s, 0.9, { asideMs: (random) => s.deadlineMs * between(0.9, 1.3, random()), background: true }),
    ]),
  'a caller with 5 ms deadlines': (s) => limited(s, [steady(s, 0.3), tinyDeadlines(s, 0.5)]),
  'half the routes fast, half very slow': (s) =>
    ample(s, (_, random) => (random() < 0.5 ? 5 : s.deadlineMs * between(0.3, 0.9, random()))),
  'two routes, one twenty times slower': (s) => ample(s, (_, random) => s.deadlineMs * (random() < 0.4 ? 0.005 : 0.1)),
  'widely varied latency': (s) => ample(s, (_, random) => (s.deadlineMs / 5) * spread(random, 5)),
  'a fast service with a long tail': (s) => ample(s, (_, random) => (s.deadlineMs / 14) * spread(random, 12)),
  'a cold cache that warms up': (s) =>
    ample(s, (now, random) => (random() < now / 15_000 ? 5 : s.deadlineMs * 0.6 * spread(random, 1.5))),
  'a pause of half the deadline': (s) => ({
    ...limited(s, [steady(s, 0.7)]),
    faults: [{ kind: 'hang', atMs: FAULT_AT, forMs: s.deadlineMs / 2 }],
  }),
  'a pause of two deadlines': (s) => ({
    ...ample(s, () => WORK_MS),
    faults: [{ kind: 'hang', atMs: FAULT_AT, forMs: s.deadlineMs * 2 }],
  }),
  'latency creeps up to 75% of the deadline': ramp(0.75, 5),
  'latency climbs to 75% within one deadline': ramp(0.75, 1),
  'that climb, beside cache hits': (s) => beside(ramp(0.75, 1)(s), { ...cacheHits(s), background: false }),
  'latency climbs to 50% within half a deadline': ramp(0.5, 0.5),
  'latency climbs to 75% within a third of one': ramp(0.75, 1 / 3),
  'latency creeps up to 85% of the deadline': ramp(0.85, 5),
  'latency climbs to 85% within one deadline': ramp(0.85, 1),
  'a climb to 60%, with varied latency': (s) => {
    const story = ramp(0.6, 1)(s)
    return { ...story, workMs: (now, random) => story.workMs(now) * spread(random, 1.5) }
  },
  'a steep climb to 60%, with varied latency': (s) => {
    const story = ramp(0.6, 1 / 3)(s)
    return { ...story, workMs: (now, random) => story.workMs(now) * spread(random, 1.25) }
  },
  'traffic grows eightfold, at 40% of the deadline': (s) => ({
    ...ample(s, (_, random) => s.deadlineMs * 0.4 * spread(random, 2)),
    traffic: [steady(s, 0.1, { surges: [4000, 8000, 12_000].map((atMs) => ({ atMs, times: 2 })) })],
  }),
  'a batch job keeps latency at 75% of the deadline': (s) => limited(s, [batchJob(s)]),
  'that job, beside many cache hits': (s) => limited(s, [batchJob(s), steady(s, 0.5, { asideMs: () => 1 })]),
  'that job, and a pause': (s) => ({
    ...limited(s, [batchJob(s)]),
    faults: [{ kind: 'hang', atMs: FAULT_AT, forMs: s.deadlineMs / 3 }],
  }),
  'one request at a time': (s) =>
    limited(s, [{ deadlineMs: s.deadlineMs, loops: 1 }], (_, random) => s.deadlineMs * 0.9 * random() ** 3),
  'a burst of writes': (s) => limited(s, [steady(s, 0.3), { ...burstOf(s, 0.6, s.deadlineMs / 5), method: 'POST' }]),
  'twice the capacity, with no deadline': (s) =>
    limited(s, [steady(s, 0.5, { deadlineMs: Infinity, surges: [{ atMs: FAULT_AT, forMs: 16_000, times: 4 }] })]),
}

const surge = (s, load) => steady(s, 0.8, { surges: [{ atMs: FAULT_AT, forMs: s.faultMs, times: load / 0.8 }] })
const overload = (s, load, vary = () => 1) => limited(s, [surge(s, load)], (_, random) => WORK_MS * vary(random))
const slowdown = (s, vary = () => 1) => ({
  ...limited(s, [steady(s, 0.8)], (now, random) => WORK_MS * (during(now, s.faultMs) ? 5 : 1) * vary(random)),
  slowdown: 5,
})
/** The guard or the route has the deadline, and so a gateway cuts its attempts off and never sees a late answer. */
const unannounced = (s, story) => ({
  ...story,
  traffic: story.traffic.map((group) => ({ ...group, announces: false })),
  ownDeadlineMs: s.deadlineMs,
})
const varied = (random) => spread(random, 3) / 1.118

export const OVERLOADS = {
  '2× overload': (s) => overload(s, 2),
  '5× slower': (s) => slowdown(s),
  '2× overload, varied work': (s) => overload(s, 2, varied),
  '5× slower, varied work': (s) => slowdown(s, varied),
  '1.2× overload, varied work': (s) => overload(s, 1.2, varied),
  '10× overload': (s) => overload(s, 10),
  '2× overload beside long polls': (s) => beside(overload(s, 2), longPolls(s)),
  '2× overload beside cache hits': (s) => beside(overload(s, 2), cacheHits(s)),
  '5× slower beside cache hits': (s) => beside(slowdown(s), cacheHits(s)),
  '2× overload beside 5 ms deadlines': (s) => beside(overload(s, 2), tinyDeadlines(s, 0.02)),
  '2× overload, callers leave at a fifth of the deadline': (s) => ({
    ...limited(s, [{ ...surge(s, 2), announces: false }]),
    ownDeadlineMs: s.deadlineMs * 5,
  }),
  '2× overload, callers send no deadline': (s) => unannounced(s, overload(s, 2, varied)),
  '5× slower, callers send no deadline': (s) => unannounced(s, slowdown(s, varied)),
  '2× overload, attempts time out at a third': (s) => ({ ...overload(s, 2), attemptTimeoutMs: s.deadlineMs / 3 }),
}

const share = (calls) => calls.filter(({ succeeded }) => succeeded).length / calls.length

/** The share of calls that succeed. */
export const success = (name, setting, how) => share(play(HARMLESS[name](setting), { ...setting, ...how }))

/**
 * `goodput` is the answers that reached a waiting caller during the fault, as a share of what the workers could do.
 * `recoveryMs` is from the fault's end until 95% of calls succeed for good.
 */
export function survival(name, setting, { faultMs = 20 * setting.deadlineMs, ...how }) {
  const story = { slowdown: 1, ...OVERLOADS[name]({ ...setting, faultMs }), durationMs: FAULT_AT + faultMs + 8000 }
  const calls = play(story, { ...setting, ...how })
  const served = calls.filter(({ succeeded, endedAt }) => succeeded && during(endedAt, faultMs)).length
  const tallies = Array.from({ length: story.durationMs / INTERVAL_MS }, () => ({ calls: 0, succeeded: 0 }))
  for (const { startedAt, succeeded } of calls) {
    const tally = tallies[Math.floor(startedAt / INTERVAL_MS)]
    tally.calls++
    if (succeeded) tally.succeeded++
  }
  return {
    goodput: served / ((capacityOf(setting.workers, WORK_MS * story.slowdown) * faultMs) / 1000),
    recoveryMs: recoveryMs({ tallies, intervalMs: INTERVAL_MS }, FAULT_AT + faultMs),
  }
}
