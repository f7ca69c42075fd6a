import { Dependency } from '../../engine/dependency.ts'
import type { Reason } from '../../scope/failure.ts'
import { startLoad } from '../load.ts'
import { formatMs } from '../report/columns.ts'
import { Recorder } from '../report/recorder.ts'
import type { Report, Run } from '../report/types.ts'
import { newCall } from './caller.ts'
import { spansOf } from './faults.ts'
import { sampler } from './latency.ts'
import { MAX_IN_FLIGHT, TooLargeError } from './network.ts'
import type { Scenario } from './scenario-type.ts'
import type { ClientsSpec } from './schema.ts'
import { describeStrategy, type Strategy } from './strategy.ts'
import { System } from './system.ts'

/** How one client's call ended. */
export interface SimulatedResult {
  /** Its index in the scenario's `clients`. */
  readonly group: number
  readonly startedAt: number
  readonly endedAt: number
  readonly succeeded: boolean
  /** Why the engine gave up, if it did. */
  readonly reason: Reason | undefined
}

export interface Observers {
  /** Hears of every call begun within the run, background calls too. */
  onCall?(result: SimulatedResult): void
  /** Called several times for each point of the timeline. `share` is how much of this strategy's run is done. */
  onProgress?(share: number, strategy: Strategy, system: System): void
}

/** The longest wait, after the run's end, for the calls that began within it. */
const MAX_TAIL_MS = 60_000
const SAMPLES_PER_STEP = 4

/**
 * Runs the scenario once for each of its strategies. The same scenario always gives the same report.
 *
 * @example
 * const { runs } = simulate(loadScenario('storm.yaml'))
 */
export function simulate(scenario: Scenario, observers?: Observers): Report {
  const { name, description, durationMs, seed, dependency } = scenario
  const runs = scenario.strategies.map((strategy) => {
    try {
      return new Simulation(scenario, strategy, observers).run()
    } catch (error) {
      if (!(error instanceof TooLargeError)) throw error
      throw new TooLargeError(
        `"${strategy.name}" grew past the limit: ${error.message}. Lower the rate, the attempts or the duration`,
      )
    }
  })
  const calls = `${runs[0]?.figures.calls?.toLocaleString('en')} calls in ${formatMs(durationMs)}`
  return { title: name, description, facts: [calls, `load measured at ${dependency}`, `simulated, seed ${seed}`], runs }
}

class Simulation {
  readonly #scenario: Scenario
  readonly #strategy: Strategy
  readonly #observers: Observers
  readonly #recorder: Recorder
  readonly #system: System
  /** The policies of clients that call the dependency themselves. */
  readonly #directClients: Dependency[] = []
  #open = 0
  #awaited = 0

  constructor(scenario: Scenario, strategy: Strategy, observers: Observers = {}) {
    this.#scenario = scenario
    this.#strategy = strategy
    this.#observers = observers
    this.#recorder = new Recorder(scenario.durationMs, scenario.stepMs)
    this.#system = new System(scenario, strategy, () => this.#recorder.request(this.#system.clock.now()))
  }

  run(): Run {
    const { clients, durationMs, dependency, services } = this.#scenario
    const { clock } = this.#system
    for (const [index, group] of clients.entries()) this.#startClients(group, index)
    const breakerOpen = this.#runToEnd()
    // Load goes on meanwhile, unmeasured. Were it to stop, the last calls would meet a service that is recovering.
    while (this.#awaited > 0 && clock.step(durationMs + MAX_TAIL_MS));

    const faults = spansOf(this.#scenario)
    const figures = this.#recorder.figures(faults)
    const tallyOf = (name: string) => this.#system.services.get(name)?.tally
    const { finished = 0, wasted = 0 } = tallyOf(dependency) ?? {}
    const load = Object.keys(services).map((name) => [name, (tallyOf(name)?.requests ?? 0) / (figures.calls || 1)])
    return {
      name: this.#strategy.name,
      description: describeStrategy(this.#strategy),
      figures: { ...figures, wasted: finished > 0 ? wasted / finished : null },
      loadByService: load.length > 1 ? Object.fromEntries(load) : undefined,
      timeline: { ...this.#recorder.timeline(faults), breakerOpen },
    }
  }

  /** Returns the share of the dependency's breakers that were open in each step, if it has any. */
  #runToEnd(): number[] | undefined {
    const { durationMs, dependency } = this.#scenario
    const { stepMs } = this.#recorder
    const system = this.#system
    const shares: number[] = []
    for (let fromMs = 0; fromMs < durationMs; fromMs += stepMs) {
      const breakers = [...this.#directClients, ...system.callersOf(dependency)].flatMap(({ breaker }) => breaker ?? [])
      let open = 0
      for (let sample = 1; sample <= SAMPLES_PER_STEP; sample++) {
        const untilMs = Math.min(durationMs, fromMs + (stepMs * sample) / SAMPLES_PER_STEP)
        while (system.clock.step(untilMs));
        for (const { isOpen } of breakers) if (isOpen) open++
        this.#observers.onProgress?.(untilMs / durationMs, this.#strategy, system)
      }
      if (breakers.length > 0) shares.push(open / SAMPLES_PER_STEP / breakers.length)
    }
    return shares.length > 0 ? shares : undefined
  }

  #startClients(spec: ClientsSpec, group: number): void {
    const { faults, durationMs } = this.#scenario
    const { clock } = this.#system
    const random = this.#system.newRandom()
    const begin = this.#clientsOf(spec, group, random)
    const anyone = () => begin(Math.floor(random() * spec.count))
    const surges = faults.filter((fault) => fault.kind === 'surge')
    const lengthMs = durationMs + MAX_TAIL_MS
    const load = { rate: spec.rate, durationMs: lengthMs, intervalMs: lengthMs, maxPending: Infinity, surges, clock }
    if (spec.rate > 0)
      startLoad({ ...load, random: spec.arrivals === 'poisson' ? random : undefined }, anyone, () => {})
    for (const fault of group === 0 ? faults : []) {
      if (fault.kind !== 'burst') continue
      clock.setTimer(() => {
        for (let index = 0; index < fault.calls; index++) begin(index)
      }, fault.atMs)
    }
  }

  /** Returns a function that makes one of the group's clients begin a call. */
  #clientsOf(spec: ClientsSpec, group: number, random: () => number): (client: number) => void {
    const { durationMs, dependency } = this.#scenario
    const { clock, services } = this.#system
    const { settings, edge } = this.#system.connect(spec)
    const clients = Array.from({ length: spec.oneShot ? 0 : spec.count }, () => new Dependency(settings))
    if (spec.service === dependency && !spec.background && !services.get(dependency)?.gateways.length) {
      for (const client of clients) this.#directClients.push(client)
    }
    const drawLatency = spec.latencyMs === undefined ? undefined : sampler(spec.latencyMs, random)
    return (client) => {
      const startedAt = clock.now()
      const withinRun = startedAt < durationMs
      const measured = withinRun && !spec.background
      if (++this.#open > MAX_IN_FLIGHT) {
        throw new TooLargeError(`it had more than ${MAX_IN_FLIGHT.toLocaleString('en')} calls open`)
      }
      if (withinRun) this.#awaited++
      if (measured) this.#recorder.call(startedAt)
      newCall(clients[client % clients.length] ?? new Dependency(settings), edge, {
        measured,
        isWanted: true,
        latencyMs: drawLatency?.(),
        onResult: (reply, reason) => {
          this.#open--
          if (!withinRun) return
          this.#awaited--
          const succeeded = reply?.status === 200
          if (measured && succeeded) this.#recorder.success(startedAt, clock.now())
          this.#observers.onCall?.({ group, startedAt, endedAt: clock.now(), succeeded, reason })
        },
      }).start()
    }
  }
}
