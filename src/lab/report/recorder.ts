import { createHistogram, type RecordableHistogram } from 'node:perf_hooks'
import type { Figures, Span, Timeline } from './types.ts'

const MAX_STEPS = 80
const MIN_STEP_MS = 10
/** Recovery is timed in ticks, which are finer than the timeline's steps. */
const TICKS_PER_STEP = 5
/** Calls have recovered once each second's succeed at this share of the rate before the first fault. */
const RECOVERED = 0.9

/** The shortest round step that covers the run in few enough points that chance does not blur the charts. */
export function stepFor(durationMs: number): number {
  const least = Math.max(MIN_STEP_MS, durationMs / MAX_STEPS)
  const unit = 10 ** Math.floor(Math.log10(least))
  return unit * ([1, 2, 2.5, 5].find((size) => size * unit >= least) ?? 10)
}

const sum = (counts: Float64Array) => counts.reduce((total, count) => total + count, 0)
const percentileMs = (micros: RecordableHistogram, percent: number) =>
  micros.count > 0 ? micros.percentile(percent) / 1000 : null

/** Turns the events of one run into figures and a timeline, in constant memory. Times count from the run's start. */
export class Recorder {
  readonly stepMs: number
  readonly #durationMs: number
  readonly #tickMs: number
  // Each has one place more, for whatever happens after the end.
  readonly #calls: Float64Array
  readonly #requests: Float64Array
  readonly #successes: Float64Array
  readonly #callsByTick: Float64Array
  /** By the tick in which they began. */
  readonly #successesByTick: Float64Array
  readonly #p50Ms: (number | null)[]
  readonly #p99Ms: (number | null)[]
  readonly #latency = createHistogram()
  readonly #stepLatency = createHistogram({ figures: 2 })
  #latencyStep = 0

  constructor(durationMs: number, stepMs = stepFor(durationMs)) {
    this.stepMs = stepMs
    this.#durationMs = durationMs
    this.#tickMs = stepMs / TICKS_PER_STEP
    this.#calls = new Float64Array(Math.ceil(durationMs / stepMs) + 1)
    this.#requests = this.#calls.slice()
    this.#successes = this.#calls.slice()
    this.#callsByTick = new Float64Array(Math.ceil(durationMs / this.#tickMs) + 1)
    this.#successesByTick = this.#callsByTick.slice()
    this.#p50Ms = Array(this.#calls.length).fill(null)
    this.#p99Ms = this.#p50Ms.slice()
  }

  /** A client began a call. */
  call(now: number): void {
    this.#count(this.#calls, now)
    this.#count(this.#callsByTick, now, this.#tickMs)
  }

  /** A request was sent to the dependency. */
  request(now: number): void {
    this.#count(this.#requests, now)
  }

  /** `now` never goes back. */
  success(startedAt: number, now: number): void {
    this.#count(this.#successesByTick, startedAt, this.#tickMs)
    const step = this.#count(this.#successes, now)
    if (step !== this.#latencyStep) {
      this.#noteLatency()
      this.#stepLatency.reset()
      this.#latencyStep = step
    }
    const micros = Math.max(1, Math.round((now - startedAt) * 1000))
    this.#latency.record(micros)
    this.#stepLatency.record(micros)
  }

  figures(faults: readonly Span[] = []): Figures {
    const calls = sum(this.#calls)
    return {
      calls,
      success: calls > 0 ? sum(this.#successesByTick) / calls : null,
      goodput: (sum(this.#successes.subarray(0, -1)) * 1000) / this.#durationMs,
      amplification: calls > 0 ? sum(this.#requests) / calls : null,
      peakLoad: this.#rates(this.#requests).reduce((peak, rate) => Math.max(peak, rate)),
      p50Ms: percentileMs(this.#latency, 50),
      p99Ms: percentileMs(this.#latency, 99),
      recoveryMs: this.#recoveryMs(faults),
    }
  }

  timeline(faults: readonly Span[] = []): Timeline {
    this.#noteLatency()
    return {
      stepMs: this.stepMs,
      faults,
      offered: this.#rates(this.#calls),
      load: this.#rates(this.#requests),
      goodput: this.#rates(this.#successes),
      p50Ms: this.#p50Ms.slice(0, -1),
      p99Ms: this.#p99Ms.slice(0, -1),
    }
  }

  #count(counts: Float64Array, at: number, widthMs = this.stepMs): number {
    const step = at >= this.#durationMs ? counts.length - 1 : Math.floor(at / widthMs)
    counts[step] = (counts[step] as number) + 1
    return step
  }

  #noteLatency(): void {
    this.#p50Ms[this.#latencyStep] = percentileMs(this.#stepLatency, 50)
    this.#p99Ms[this.#latencyStep] = percentileMs(this.#stepLatency, 99)
  }

  #rates(counts: Float64Array): number[] {
    const lengthMs = (step: number) => Math.min(this.stepMs, this.#durationMs - step * this.stepMs)
    return Array.from(counts.subarray(0, -1), (count, step) => (count * 1000) / lengthMs(step))
  }

  /** The share that succeeded of the calls begun in these ticks. `NaN` if there were none. */
  #success(from: number, to: number): number {
    return sum(this.#successesByTick.subarray(from, to)) / sum(this.#callsByTick.subarray(from, to))
  }

  #recoveryMs(faults: readonly Span[]): number | null | undefined {
    if (faults.length === 0) return undefined
    const endedAt = Math.max(...faults.map(({ toMs }) => toMs))
    const tickMs = this.#tickMs
    const ticks = this.#callsByTick.length - 1
    const after = Math.ceil(endedAt / tickMs)
    if (Number.isNaN(this.#success(after, ticks))) return undefined
    const before = Math.floor(Math.min(...faults.map(({ fromMs }) => fromMs)) / tickMs)
    const enough = RECOVERED * (this.#success(0, before) || 1)
    const window = Math.ceil(1000 / tickMs)
    const last = Math.max(after, ticks - window)
    let tick = last
    while (tick >= after && !(this.#success(tick, tick + window) < enough)) tick--
    if (tick < after) return 0
    if (tick === last) return null
    // That second counts as bad only while a tenth of it is, so some trouble may follow its start.
    while (tick + 1 < ticks && this.#success(tick + 1, tick + 2) < enough) tick++
    return (tick + 1) * tickMs - endedAt
  }
}
