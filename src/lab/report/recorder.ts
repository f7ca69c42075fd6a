import { createHistogram, type RecordableHistogram } from 'node:perf_hooks'
import { emptyTallies, type IntervalCounts, recoveryMs } from '../load.ts'
import type { RunFigures, Span, Timeline } from './types.ts'

const MAX_STEPS = 80
const MIN_STEP_MS = 10
/** Recovery is judged on every 100 ms of calls, or in a long run on this many equal intervals. */
const MAX_INTERVALS = 10_000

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
  readonly #intervalMs: number
  readonly #tallies: IntervalCounts[]
  // Each has one place more, for whatever happens after the end.
  readonly #calls: Float64Array
  readonly #requests: Float64Array
  readonly #successes: Float64Array
  readonly #p50Ms: (number | null)[]
  readonly #p99Ms: (number | null)[]
  readonly #latency = createHistogram()
  readonly #stepLatency = createHistogram({ figures: 2 })
  #latencyStep = 0

  constructor(durationMs: number, stepMs = stepFor(durationMs)) {
    this.stepMs = stepMs
    this.#durationMs = durationMs
    this.#intervalMs = Math.max(100, Math.ceil(durationMs / MAX_INTERVALS))
    this.#tallies = emptyTallies(durationMs, this.#intervalMs)
    this.#calls = new Float64Array(Math.ceil(durationMs / stepMs) + 1)
    this.#requests = this.#calls.slice()
    this.#successes = this.#calls.slice()
    this.#p50Ms = Array(this.#calls.length).fill(null)
    this.#p99Ms = this.#p50Ms.slice()
  }

  /** A client began a call, within the run. */
  call(now: number): void {
    this.#count(this.#calls, now)
    this.#tallyAt(now).calls++
  }

  /** A request was sent to the dependency. */
  request(now: number): void {
    this.#count(this.#requests, now)
  }

  /** `now` never goes back. */
  success(startedAt: number, now: number): void {
    this.#tallyAt(startedAt).succeeded++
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

  figures(faults: readonly Span[] = []): RunFigures {
    const calls = sum(this.#calls)
    return {
      calls,
      success: calls > 0 ? sum(this.#successes) / calls : null,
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

  #tallyAt(startedAt: number): IntervalCounts {
    return this.#tallies[Math.min(Math.floor(startedAt / this.#intervalMs), this.#tallies.length - 1)] as IntervalCounts
  }

  #count(counts: Float64Array, at: number): number {
    const step = at >= this.#durationMs ? counts.length - 1 : Math.floor(at / this.stepMs)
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

  #recoveryMs(faults: readonly Span[]): number | null | undefined {
    if (faults.length === 0) return undefined
    const endedAt = Math.max(...faults.map(({ toMs }) => toMs))
    const [tallies, intervalMs] = [this.#tallies, this.#intervalMs]
    if (!tallies.slice(Math.ceil(endedAt / intervalMs)).some(({ calls }) => calls > 0)) return undefined
    const ms = recoveryMs({ tallies, intervalMs }, endedAt)
    return ms < Infinity ? ms : null
  }
}
