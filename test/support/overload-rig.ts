// A service with a queue that no one can see, behind a guard or a gateway, on the virtual clock. The simulator's parts
// are wired by hand, since scenario files cannot say that some requests need no worker, or that callers wait for answers.
import { Dependency } from '../../src/engine/dependency.ts'
import { resolveOptions } from '../../src/engine/options.ts'
import { Guard } from '../../src/guard/guard.ts'
import { FaultyService } from '../../src/lab/faulty-service.ts'
import { startLoad } from '../../src/lab/load.ts'
import { seededRandom } from '../../src/lab/random.ts'
import { newCall } from '../../src/lab/simulator/caller.ts'
import { SimulatedGateway } from '../../src/lab/simulator/gateway.ts'
import { defaultGateway } from '../../src/lab/simulator/gateway-spec.ts'
import { Network } from '../../src/lab/simulator/network.ts'
import { SimulatedServer } from '../../src/lab/simulator/server.ts'
import { VirtualClock } from '../../src/lab/virtual-clock.ts'

const usual = defaultGateway()

/** Returns every call begun within the run, from the groups of `traffic` that are not `background`. */
export function play(story, { front, adaptive = true, clients = 1, instances = 1, seed }) {
  const { durationMs, workers = Infinity, workMs, faults, ownDeadlineMs = Infinity, attemptTimeoutMs } = story
  const clock = new VirtualClock()
  const seeds = seededRandom(seed)
  const newRandom = () => seededRandom(seeds() * 2 ** 32)
  const network = new Network(clock, 0.5)
  const random = newRandom()
  const workRandom = newRandom()

  const pool = new FaultyService({ clock, random, workers, faults, latencyMs: () => workMs(clock.now(), workRandom) })
  const aside = new FaultyService({ clock, random, latencyMs: (job) => job.ownLatencyMs })
  const service = { isUp: true, handle: (job) => (job.ownLatencyMs === undefined ? pool : aside).handle(job) }
  const spec = {
    service: 'service',
    route: { ...usual.route, deadlineMs: Math.min(ownDeadlineMs, 600_000), attemptTimeoutMs },
    upstream: { ...usual.upstream, adaptive },
  }
  const fronts = Array.from({ length: instances }, () => {
    const boot = () => ({
      guard: front === 'guard' ? new Guard({ clock, adaptive, deadlineMs: ownDeadlineMs }) : undefined,
      calls: [],
    })
    const server = new SimulatedServer({ clock, network, workers: service, tally: {}, instances: 1, boot })
    return front === 'guard' ? server : new SimulatedGateway(spec, [server], network, { clock, random })
  })
  const to = { receive: (request) => fronts[Math.floor(random() * instances)].receive(request) }

  const calls = []
  let open = 0
  for (const group of story.traffic) {
    const { deadlineMs, method = 'GET', rate, surges, burst, loops = 0, asideMs, background, announces = true } = group
    const own = newRandom()
    const settings = resolveOptions({ deadlineMs, clock, random })
    const policies = Array.from({ length: clients }, () => new Dependency(settings))
    const route = { network, to, method, keyed: false, announces }
    const begin = (next) => {
      const startedAt = clock.now()
      const counts = startedAt < durationMs && !background
      if (counts) open++
      newCall(policies[Math.floor(own() * clients)], route, {
        isWanted: true,
        latencyMs: asideMs?.(own),
        onResult(reply) {
          if (counts) calls.push({ startedAt, endedAt: clock.now(), succeeded: reply?.status === 200 })
          if (counts) open--
          if (next) clock.setTimer(next, reply?.status === 200 ? 1 : 500)
        },
      }).start()
    }
    // The load outlasts the run. Were it to stop, the last calls would meet a service that is recovering.
    const load = { rate, surges, durationMs: 1e6, intervalMs: 1e6, maxPending: Infinity, clock, random: own }
    if (rate)
      startLoad(
        load,
        () => begin(),
        () => {},
      )
    for (let n = 0; n < burst?.calls; n++) clock.setTimer(begin, burst.atMs + (n * (burst.overMs ?? 0)) / burst.calls)
    const loop = () => begin(loop)
    for (let n = 0; n < loops; n++) clock.setTimer(loop, own() * 2000)
  }
  while (clock.step(durationMs));
  while (open > 0 && clock.step());
  return calls
}
