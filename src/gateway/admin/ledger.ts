import { type Clock, systemClock } from '../../base/clock.ts'
import { addUp, entryOf } from '../../telemetry/counts.ts'
import { type Figures, type State, stateOf } from './figures.ts'
import { type Rates, ratesOf } from './rates.ts'
import { emptyTally, emptyUpstream, type Tally, type UpstreamCounts } from './tally.ts'

/** One second of an upstream, for charts. */
export interface Point extends Rates {
  /** Milliseconds since 1970. */
  readonly at: number
  readonly budget: number | null
  readonly active: number
  readonly waiting: number
  readonly breakerOpen: boolean
}

interface Slice {
  readonly startedAt: number
  readonly upstreams: Tally['upstreams']
}

/** Asks each serving process for its figures. One that has ended gives none. */
export type Ask = () => Promise<Figures | undefined>[]

const SAMPLE_MS = 1000
const RECENT_SAMPLES = 10
export const HISTORY_SAMPLES = 300
/** How long a worker that is stuck can hold up a reading. */
const PATIENCE_MS = 1000

/** Adds up the figures of all serving processes: since the start, of late, and second by second. */
export class Ledger {
  readonly startedAt = Date.now()
  readonly total = emptyTally()
  readonly history = new Map<string, Point[]>()
  state: State = stateOf([])
  readonly #ask: Ask
  readonly #clock: Clock
  /** The last is still filling. */
  readonly #slices: Slice[]
  #cancelTimer = () => {}

  constructor(ask: Ask, clock: Clock = systemClock) {
    this.#ask = ask
    this.#clock = clock
    this.#slices = [{ startedAt: clock.now(), upstreams: new Map() }]
    this.#schedule()
  }

  /** Brings everything up to now. The counts of a worker that answers too late are added when they come. */
  async refresh(): Promise<void> {
    const answers: Figures[] = []
    const asked = this.#ask().map(async (answer) => {
      const figures = await answer
      if (!figures) return
      answers.push(figures)
      addUp(this.total, figures.tally)
      addUp(this.#current.upstreams, figures.tally.upstreams)
    })
    await new Promise<void>((resolve) => {
      const cancel = this.#clock.setTimer(resolve, PATIENCE_MS, true)
      Promise.all(asked).then(cancel).then(resolve)
    })
    this.state = stateOf(answers)
  }

  /** An upstream's counts over the last whole seconds, at most ten, and the one under way. */
  recent(name: string, seconds = RECENT_SAMPLES): { counts: UpstreamCounts; seconds: number } {
    const counts = emptyUpstream()
    const slices = this.#slices.slice(-seconds - 1)
    for (const { upstreams } of slices) {
      const slice = upstreams.get(name)
      if (slice) addUp(counts, slice)
    }
    return { counts, seconds: this.#secondsSince(slices[0] as Slice) }
  }

  close(): void {
    this.#cancelTimer()
  }

  get #current(): Slice {
    return this.#slices.at(-1) as Slice
  }

  #secondsSince({ startedAt }: Slice): number {
    return Math.max(SAMPLE_MS, this.#clock.now() - startedAt) / 1000
  }

  #schedule(): void {
    const tick = () => {
      this.#schedule()
      this.refresh().then(() => this.#sample())
    }
    this.#cancelTimer = this.#clock.setTimer(tick, SAMPLE_MS, true)
  }

  #sample(): void {
    const slice = this.#current
    for (const { name, budget, active, waiting, breaker } of this.state.upstreams.values()) {
      const counts = slice.upstreams.get(name) ?? emptyUpstream()
      const points = entryOf(this.history, name, () => [])
      // The wall clock may be set back, and a chart's times must rise.
      const at = Math.max(Date.now(), (points.at(-1)?.at ?? 0) + 1)
      const breakerOpen = breaker === 'open' || counts.breakerOpenings > 0
      points.push({ at, ...ratesOf(counts, this.#secondsSince(slice)), budget, active, waiting, breakerOpen })
      if (points.length > HISTORY_SAMPLES) points.shift()
    }
    this.#slices.push({ startedAt: this.#clock.now(), upstreams: new Map() })
    if (this.#slices.length > RECENT_SAMPLES + 1) this.#slices.shift()
    if (this.state.workers > 0) this.#forgetDeparted()
  }

  /** Servers come and go with DNS, and upstreams with reloads. */
  #forgetDeparted(): void {
    const { upstreams } = this.state
    for (const name of this.history.keys()) if (!upstreams.has(name)) this.history.delete(name)
    for (const [name, { servers }] of this.total.upstreams) {
      for (const server of servers.keys()) if (!upstreams.get(name)?.servers.has(server)) servers.delete(server)
    }
  }
}
