/** Time as the engine sees it. Tests and the simulator inject a virtual one. */
export interface Clock {
  /** Milliseconds on a monotonic scale. */
  now(): number
  /** Runs `callback` once, after `ms`. Returns a function that cancels it. */
  setTimer(callback: () => void, ms: number): () => void
}

/** The longest single wait. `setTimeout` overflows at 25 days, and no sane `Retry-After` is longer. */
export const DAY_MS = 86_400_000

// Globals are read at each use, so fake timers installed after import work.
export const systemClock: Clock = {
  now: () => performance.now(),
  setTimer(callback, ms) {
    const timer = setTimeout(callback, Math.ceil(ms))
    return () => clearTimeout(timer)
  },
}
