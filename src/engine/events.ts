import { eventChannel } from '../base/platform.ts'
import type { FailureKind, Outcome, Reason } from '../scope/failure.ts'
import type { Safety } from '../scope/verdict.ts'

export interface AttemptRecord {
  /** Counts from 1. */
  readonly attempt: number
  /** When it was sent, from the start of the call. */
  readonly startMs: number
  /** Time spent in backoff and in the queue just before it. */
  readonly waitedMs: number
  readonly durationMs: number
  /** Absent unless it failed transiently. */
  readonly failure?: FailureKind
  readonly status?: number
  readonly error?: unknown
  readonly replica?: string
}

/** How a call ended. */
export interface CallReport {
  /** The policy's name. */
  readonly name: string
  /** `success` is any answer that is not a transient failure, a 404 too. `error` is one thrown and passed through. */
  readonly result: 'success' | 'error' | 'gave-up' | 'cancelled'
  /** Why it gave up. */
  readonly reason?: Reason
  /** The worst over all attempts. Absent on success. */
  readonly outcome?: Outcome
  readonly retryAfterMs?: number
  /** How many times the work was sent. */
  readonly attempts: number
  /** The first 49 attempts and the last. */
  readonly history: readonly AttemptRecord[]
  /** All time not spent in an attempt. */
  readonly waitedMs: number
  readonly durationMs: number
  /** Anything but `safe` is a write. */
  readonly safety?: Safety
  /** Set for HTTP calls. */
  readonly method?: string
  /** Set by `createFetch`. */
  readonly origin?: string
}

export interface CallEvent extends CallReport {
  readonly type: 'call'
}

export interface BreakerEvent {
  readonly type: 'breaker'
  readonly name: string
  /** Absent for the breaker over the whole dependency. */
  readonly replica?: string
  readonly state: 'open' | 'closed'
}

export interface BudgetEvent {
  readonly type: 'budget'
  readonly name: string
  readonly state: 'empty' | 'available'
}

export type PolicyEvent = CallEvent | BreakerEvent | BudgetEvent
export type Listener = (event: PolicyEvent) => unknown

export const isHeard = (listener: Listener | undefined) => listener !== undefined || eventChannel.hasSubscribers

export function emit(listener: Listener | undefined, event: PolicyEvent): void {
  eventChannel.publish(event)
  notify(listener, event)
}

export function notify(listener: Listener | undefined, event: PolicyEvent): void {
  try {
    const result = listener?.(event)
    if (result instanceof Promise) result.catch(() => {})
  } catch {
    // A broken listener must not break the call, and the library prints nothing.
  }
}
