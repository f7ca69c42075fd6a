export interface BackoffOptions {
  /** The first wait is up to this long, and the window doubles each time. Default 500. */
  baseMs?: number
  /** The widest window. Default 5000. */
  capMs?: number
}

/** The wait in milliseconds after the failed attempt with this number, which counts from 1. */
export type Backoff = (failed: { attempt: number; remainingMs: number; random: () => number }) => number

export const BACKOFF_DEFAULTS = { baseMs: 500, capMs: 5000 }

/** Uniform over the whole window, which spreads a herd best. Half the time left is kept for the attempt itself. */
export function fullJitter({ baseMs = BACKOFF_DEFAULTS.baseMs, capMs = BACKOFF_DEFAULTS.capMs }: BackoffOptions = {}) {
  return (({ attempt, remainingMs, random }) =>
    random() * Math.min(capMs, baseMs * 2 ** Math.min(attempt - 1, 64), remainingMs / 2)) satisfies Backoff
}
