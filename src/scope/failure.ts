import type { Verdict } from './verdict.ts'

/** What happened to the work: it never left, it was refused or failed, or it may have taken effect. */
export type Outcome = 'not-sent' | 'failed' | 'unknown'

/** Why a call stopped trying. */
export type Reason =
  | 'attempts'
  | 'deadline'
  | 'budget'
  | 'breaker-open'
  | 'overloaded'
  | 'retry-after'
  | 'retried-below'
  | 'unsafe'
  | 'excluded'

/**
 * - `error`, `timeout`: the dependency may be down.
 * - `overloaded`: a live service shed the request.
 * - `throttled`: a rate limit.
 * - `running`: an earlier request with the same key has not finished.
 * - `conflict`: a transaction lost a race.
 */
export type FailureKind = 'error' | 'timeout' | 'overloaded' | 'throttled' | 'running' | 'conflict'

/** A transient failure: one that another attempt might not meet. */
export interface Failure {
  readonly kind: FailureKind
  readonly outcome: Outcome
  /** It shows that a read has failed, but not that a write took no effect. */
  readonly isUnproven?: boolean
  /** The HTTP status, if there was an answer. */
  readonly status?: number
  readonly retryAfterMs?: number
  /** What an answer, or a call that gave up, says of running it again. */
  readonly verdict?: Verdict
  /** It is part of the work's normal course, so a retry costs neither budget nor an attempt. */
  readonly isRoutine?: boolean
}

/** Why a scope kept a write from leaving. The text is ours, so it is safe to show. */
export class Objection extends Error {}

export const NOT_SENT: Failure = { kind: 'error', outcome: 'not-sent' }
export const FAILED: Failure = { kind: 'error', outcome: 'failed' }
export const BROKEN: Failure = { kind: 'error', outcome: 'unknown' }
export const TIMED_OUT: Failure = { kind: 'timeout', outcome: 'unknown' }

const MIN_THROTTLE_MS = 1000

/** The least wait that the failure demands. */
export const floorMs = (failure: Failure) =>
  failure.retryAfterMs ?? (failure.kind === 'throttled' ? MIN_THROTTLE_MS : 0)

export const worstOutcome = (a: Outcome, b: Outcome): Outcome => (a === 'unknown' || b === 'not-sent' ? a : b)
