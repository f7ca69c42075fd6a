/** Time as the engine sees it. Tests and the simulator inject a virtual one. */
export interface Clock {
  /** Milliseconds on a monotonic scale. */
  now(): number
  /** Runs `callback` once, after `ms`. Returns its canceller. A background timer does not keep the process alive. */
  setTimer(callback: () => void, ms: number, inBackground?: boolean): () => void
}

/** The longest single wait. `setTimeout` overflows at 25 days, and no sane `Retry-After` is longer. */
export const DAY_MS = 86_400_000

/** The longest delay that timers accept: 24.8 days. */
export const MAX_TIMER_MS = 2 ** 31 - 1

/** A length of time as a whole number that any timer accepts. */
export const timerMs = (ms: number): number => Math.min(Math.max(0, Math.round(ms)), MAX_TIMER_MS)

// Globals are read at each use, so fake timers installed after import work.
export const systemClock: Clock = {
  now: () => performance.now(),
  setTimer(callback, ms, inBackground) {
    const timer = setTimeout(callback, Math.ceil(ms))
    if (inBackground) timer.unref?.()
    return () => clearTimeout(timer)
  },
}
