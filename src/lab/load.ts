import { type Clock, systemClock } from '../base/clock.ts'
import { covers, endOf, type Period, startOf } from './fault.ts'

/** A period in which calls come `times` as fast. */
export interface Surge extends Period {
  readonly times: number
}

export interface LoadOptions {
  /** Calls a second. */
  rate: number
  durationMs: number
  surges?: readonly Surge[]
  /** Gives Poisson arrivals. Without it they are evenly spaced. */
  random?: () => number
  /** The width of each tally. Default 100. */
  intervalMs?: number
  /** While this many calls are unanswered, new ones are skipped. Default 10 000. */
  maxPending?: number
  clock?: Clock
}

/** The calls that were due in one interval, however much later they ended. */
export interface IntervalCounts {
  calls: number
  succeeded: number
}

export interface LoadResult {
  readonly intervalMs: number
  readonly tallies: IntervalCounts[]
  calls: number
  succeeded: number
  /** Calls not made because of `maxPending`. They count as calls that did not succeed. */
  skipped: number
  /** The furthest behind its schedule that a call was made. If it is large, the figures describe a busy machine. */
  worstLagMs: number
}

export const emptyTallies = (durationMs: number, intervalMs: number): IntervalCounts[] =>
  Array.from({ length: Math.ceil(durationMs / intervalMs) }, () => ({ calls: 0, succeeded: 0 }))

/** Makes one call, and says once whether it succeeded. */
export type Send = (done: (succeeded: boolean) => void, index: number) => void

/**
 * Makes calls on a schedule, whether or not earlier ones have been answered, as independent users do. A generator
 * that waited for answers would ease off in an outage and hide the storm. Returns the result, which fills as it runs.
 */
export function startLoad(options: LoadOptions, send: Send, onEnd: (result: LoadResult) => void): LoadResult {
  const { durationMs, intervalMs = 100, maxPending = 10_000, clock = systemClock, random } = options
  const tallies = emptyTallies(durationMs, intervalMs)
  const result: LoadResult = { intervalMs, tallies, calls: 0, succeeded: 0, skipped: 0, worstLagMs: 0 }
  const startedAt = clock.now()
  const after = (ms: number) => nextArrival(options, ms, random ? -Math.log(1 - random()) : 1)
  let dueMs = random ? after(0) : 0
  // The schedule itself counts as one, so that the load cannot end between two calls.
  let pending = 1

  const release = () => {
    if (--pending === 0) onEnd(result)
  }

  function call(atMs: number): void {
    const tally = tallies[Math.floor(atMs / intervalMs)] as IntervalCounts
    const index = result.calls++
    tally.calls++
    if (pending > maxPending) return void result.skipped++
    pending++
    send((succeeded) => {
      if (succeeded) {
        result.succeeded++
        tally.succeeded++
      }
      release()
    }, index)
  }

  function wait(): void {
    if (dueMs < durationMs - 1e-6) clock.setTimer(catchUp, Math.max(0, startedAt + dueMs - clock.now()))
    else release()
  }

  function catchUp(): void {
    const elapsedMs = clock.now() - startedAt
    result.worstLagMs = Math.max(result.worstLagMs, elapsedMs - dueMs)
    do {
      call(dueMs)
      dueMs = after(dueMs)
    } while (dueMs <= elapsedMs && dueMs < durationMs - 1e-6)
    wait()
  }

  wait()
  return result
}

/** `startLoad` for a call that returns a promise. It has failed if it rejects or gives `false`. */
export function runLoad(options: LoadOptions, call: (index: number) => Promise<unknown>): Promise<LoadResult> {
  const send: Send = (done, index) =>
    void call(index).then(
      (value) => done(value !== false),
      () => done(false),
    )
  return new Promise((resolve) => startLoad(options, send, resolve))
}

/** When `gaps` average gaps between calls will have passed since `fromMs`, at a rate that surges may change. */
function nextArrival(load: LoadOptions, fromMs: number, gaps: number): number {
  let perMs = load.rate / 1000
  let changeMs = Infinity
  for (const surge of load.surges ?? []) {
    if (covers(surge, fromMs)) perMs *= surge.times
    const edge = startOf(surge) > fromMs ? startOf(surge) : endOf(surge)
    if (edge > fromMs) changeMs = Math.min(changeMs, edge)
  }
  const dueMs = fromMs + gaps / perMs
  return dueMs <= changeMs ? dueMs : nextArrival(load, changeMs, gaps - (changeMs - fromMs) * perMs)
}

/**
 * How long after `fromMs` it took until at least 95% of each interval's calls succeeded for good, to the nearest
 * interval. `Infinity` if that did not happen before the load ended.
 */
export function recoveryMs(
  { tallies, intervalMs }: Pick<LoadResult, 'tallies' | 'intervalMs'>,
  fromMs: number,
): number {
  const lastBad = tallies.findLastIndex(({ calls, succeeded }) => succeeded < 0.95 * calls)
  const lastUsed = tallies.findLastIndex(({ calls }) => calls > 0)
  return lastBad >= 0 && lastBad === lastUsed ? Infinity : Math.max(0, (lastBad + 1) * intervalMs - fromMs)
}
