// All that the loop and the thing that it sends know of each other.
import type { Requester } from '../limits/limit.ts'
import type { Permit } from '../limits/queue.ts'
import type { Quota } from '../limits/rate.ts'
import type { Failure, Outcome, Reason } from '../scope/failure.ts'
import type { Scope, Scoped } from '../scope/scope.ts'
import type { Safety } from '../scope/verdict.ts'
import type { CallReport } from './events.ts'
import type { Affinity, Replica } from './replica.ts'

/** What a call sends. Functions, HTTP clients, the gateway and the simulator each implement it. */
export interface Work<T> {
  readonly safety: Safety
  /** A keyed write's key, if its author chose it. */
  readonly key?: string
  /** True while it can prove that nothing of this attempt has left, so that a timeout meanwhile is not `unknown`. */
  readonly unsent?: boolean
  /** Set once it cannot be sent again whatever the policy says, such as a stream read past its buffer. */
  readonly obstacle?: Reason
  /** It is itself a retry, made by code above that we cannot change, so it is paid for like one of ours. */
  readonly isRetry?: boolean
  /** For a limit that learns from requests. */
  readonly requester?: Requester
  /** What `onRetry` may change for the next attempt. */
  readonly headers?: Headers
  readonly affinity?: Affinity
  /** For events. */
  readonly method?: string
  readonly origin?: string
  /** It asks for `report()` even after a first success with no listener. */
  readonly wantsReport?: boolean
  /** Starts one attempt, which it ends with `attempt.answer` or `attempt.fail`. */
  send(attempt: Attempt<T>): void
  /** The attempt in flight has timed out, or the call was cancelled. */
  abandon?(attempt: Attempt<T>): void
  /** Frees an answer that no one will read. */
  discard?(answer: T): void
  /** The call ended with an answer. If it gave up, that is the last attempt's. */
  resolve(answer: T, end: CallEnd): void
  /** The call ended with an error, or was cancelled. If it gave up, the error is the last attempt's, if it had one. */
  reject(error: unknown, end: CallEnd): void
}

/** What work makes of an answer. With neither `failure` nor `fault` it is a success. */
export interface Meaning {
  /** For events. */
  readonly status?: number
  readonly failure?: Failure
  /** A failure that no retry would mend. It counts against its replica, and its verdict reaches the scopes around. */
  readonly fault?: Failure
  /** How it went is known only from its end, such as its trailers. Tell that to `attempt.finish`. */
  readonly continues?: boolean
  /** What is left of the server's rate limit. A policy with `wait` or `rate` keeps within it. */
  readonly quota?: Quota
}

/** One sending of the work. Its scope surrounds whatever the work calls in turn. */
export interface Attempt<T> extends Scoped {
  /** Counts from 1. */
  readonly number: number
  /** The time that it had when it started. */
  readonly allowedMs: number
  readonly remainingMs: number
  /** The time left if the deadline that the call inherits is set aside. */
  readonly ownRemainingMs: number
  /** Whether the next hop should fail fast, because this layer or one above will repeat the request. */
  readonly retriedAbove: boolean
  /** Where to send it, if the dependency has several. */
  readonly replica: Replica | undefined
  /** The call no longer waits for it. */
  readonly abandoned: boolean
  /** Aborts when it is abandoned. It costs more than the rest of a successful call, so it is made on first use. */
  readonly controller: AbortController
  answer(value: T, meaning?: Meaning): void
  /** Without a `failure` the error is not transient, and ends the call. */
  fail(error: unknown, failure?: Failure): void
  /** Ends the call for a cause that says nothing of the dependency. */
  cancel(reason: unknown): void
  /** An answer that `continues` has ended. It is too late to retry, but the breakers learn from it. */
  finish(meaning: Meaning): void
  /** Stops the call's own deadline until `resume` or the attempt's end, for time that is not the dependency's. */
  pause(): void
  resume(): void
  /** A write is still being sent, so the time until now was not silence. */
  noteProgress(): void
  /** Takes over its slot, for work that goes on after it is abandoned. */
  takePermit(): Permit | undefined
}

/** A call that has settled. */
export interface CallEnd {
  /** Why it gave up, if it did. */
  readonly reason: Reason | undefined
  /** How it looks to the layers above, if it gave up. */
  readonly failure: Failure | undefined
  readonly outcome: Outcome
  readonly attempts: number
  /** The scope around it. */
  readonly parent: Scope | undefined
  /** When a body that is still being read must end, leaving aside any deadline that the call inherits. */
  readonly bodyDeadline: number
  report(): CallReport
}
