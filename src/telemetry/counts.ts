import type { CallReport } from '../engine/events.ts'
import type { Reason } from '../scope/failure.ts'
import { causeOf, OTHER } from './labels.ts'

export type CallResult = CallReport['result']

/** What a number of calls came to. Plain data, so it can travel between processes. */
export interface CallCounts {
  calls: number
  attempts: number
  /** Attempts after a call's first. */
  retries: number
  results: Record<CallResult, number>
  /** Of the calls that gave up. */
  reasons: Record<Reason, number>
  /** Writes that gave up or were cancelled, and may have taken effect. */
  unknownWrites: number
}

export const noCalls = (): CallCounts => ({
  calls: 0,
  attempts: 0,
  retries: 0,
  results: { success: 0, error: 0, 'gave-up': 0, cancelled: 0 },
  reasons: {
    attempts: 0,
    deadline: 0,
    budget: 0,
    'breaker-open': 0,
    overloaded: 0,
    'retry-after': 0,
    'retried-below': 0,
    unsafe: 0,
    excluded: 0,
  },
  unknownWrites: 0,
})

/** To the engine a 500 is an answer like any other. To an operator it is an error. */
export const resultOf = ({ result, history }: CallReport): CallResult =>
  result === 'success' && (history[history.length - 1]?.status ?? 0) >= 500 ? 'error' : result

/** A caller whose own timeout is the shorter one cancels a write that hangs, and is left in the same doubt. */
export const isUnknownWrite = ({ result, outcome, safety }: CallReport): boolean =>
  (result === 'gave-up' || result === 'cancelled') && outcome === 'unknown' && safety !== 'safe'

export function countCall(counts: CallCounts, call: CallReport): void {
  counts.attempts += call.attempts
  if (call.attempts > 1) counts.retries += call.attempts - 1
  countEnding(counts, call)
}

/** All but its attempts. */
export function countEnding(counts: CallCounts, call: CallReport): void {
  counts.calls++
  counts.results[resultOf(call)]++
  if (call.reason) counts.reasons[call.reason]++
  if (isUnknownWrite(call)) counts.unknownWrites++
}

const MAX_CAUSES = 10

export function addCause(causes: Map<string, number>, cause: string, count: number): void {
  const key = causes.size < MAX_CAUSES || causes.has(cause) ? cause : OTHER
  causes.set(key, (causes.get(key) ?? 0) + count)
}

/** Counts the call's failed attempts, by status or error code. */
export function countCauses(causes: Map<string, number>, call: CallReport): void {
  const answered = call.result === 'cancelled' || resultOf(call) === 'success'
  for (const attempt of call.history) {
    const cause = attempt.failure || !answered ? causeOf(attempt) : undefined
    if (cause) addCause(causes, cause, 1)
  }
}

/** Adds every number in `more` to its counterpart in `sum`, through objects, arrays and maps. Returns `sum`. */
export function addUp<T extends object>(sum: T, more: T): T {
  if (sum instanceof Map && more instanceof Map) {
    for (const [key, value] of more) sum.set(key, plus(sum.get(key), value))
  } else {
    for (const key in sum) sum[key] = plus(sum[key], more[key])
  }
  return sum
}

function plus<T>(sum: T | undefined, more: T): T {
  if (typeof more === 'number') return (((sum as number | undefined) ?? 0) + more) as T
  return sum === undefined ? structuredClone(more) : addUp(sum as T & object, more as T & object)
}

export const withoutZeros = <K extends string>(counts: Record<K, number>) =>
  Object.fromEntries(Object.entries(counts).filter(([, count]) => count !== 0)) as Partial<Record<K, number>>

export function entryOf<K, V>(map: Map<K, V>, key: K, create: () => V): V {
  let entry = map.get(key)
  if (entry === undefined) {
    entry = create()
    map.set(key, entry)
  }
  return entry
}

/** The upper bounds of the buckets for durations. */
export const DURATION_BOUNDS_MS = [
  1, 2.5, 5, 10, 25, 50, 100, 150, 250, 350, 500, 750, 1000, 1500, 2000, 3000, 5000, 7500, 10_000, 15_000, 20_000,
  30_000, 60_000,
]
