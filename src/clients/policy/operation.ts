import { checkWork } from '../../base/check.ts'
import { timerMs } from '../../base/clock.ts'
import { randomId, storageFollowsAwait } from '../../base/platform.ts'
import { writesBegun } from '../../engine/attempt.ts'
import type { RetryOn } from '../../engine/options.ts'
import type { Attempt, CallEnd, Work } from '../../engine/work.ts'
import { classifyError } from '../../failures/classify-error.ts'
import { failAttempt, unproven } from '../../failures/judge.ts'
import { errorOf } from '../../failures/retry-error.ts'
import { scopes } from '../../scope/context.ts'
import type { Reason } from '../../scope/failure.ts'
import { SUSPECTED_WRITE } from '../../scope/verdict.ts'

/** What an operation is told about the attempt that it is. */
export interface AttemptContext {
  /** Counts from 1. */
  readonly attempt: number
  /** Aborts when this attempt times out or the call is cancelled. Never after a success. */
  readonly signal: AbortSignal
  /** The time that this attempt has left, as a whole number that any timer accepts. */
  readonly remainingMs: number
  /** A random key that is the same on every attempt of this call. */
  readonly idempotencyKey: string
}

export type Operation<T> = (context: AttemptContext) => T | PromiseLike<T>

/** Getters, since most operations read none of these. */
class LazyContext<T> implements AttemptContext {
  readonly attempt: number
  readonly #source: Attempt<T>
  readonly #work: OperationWork<T>

  constructor(source: Attempt<T>, work: OperationWork<T>) {
    this.attempt = source.number
    this.#source = source
    this.#work = work
  }

  get signal(): AbortSignal {
    return this.#source.controller.signal
  }

  get remainingMs(): number {
    return timerMs(this.#source.remainingMs)
  }

  get idempotencyKey(): string {
    return this.#work.keyFor(this.#source)
  }
}

/** A user's function, as work for the loop. */
export class OperationWork<T> implements Work<T> {
  readonly safety: 'safe' | 'unsafe'
  readonly #operation: Operation<T>
  readonly #retryOn: RetryOn | undefined
  #resolve: ((value: T) => void) | undefined
  #reject: ((error: unknown) => void) | undefined
  #key: string | undefined
  #writesBefore = writesBegun
  /** The user's own error, thrown after a call inside failed fast. It is never wrapped. */
  #ownError: unknown

  constructor(
    operation: Operation<T>,
    safety: 'safe' | 'unsafe',
    retryOn: RetryOn | undefined,
    resolve: (value: T) => void,
    reject: (error: unknown) => void,
  ) {
    checkWork(operation)
    this.#operation = operation
    this.safety = safety
    this.#retryOn = retryOn
    this.#resolve = resolve
    this.#reject = reject
  }

  /** Where a scope cannot follow `await`, any write made meanwhile might be this function's. */
  get obstacle(): Reason | undefined {
    return storageFollowsAwait || writesBegun === this.#writesBefore ? undefined : 'unsafe'
  }

  keyFor(attempt: Attempt<T>): string {
    // A key is for a write, and the code around this call would get another key if it ran again.
    if (this.#key === undefined) attempt.scope.parent?.countWrite(SUSPECTED_WRITE)
    this.#key ??= randomId()
    return this.#key
  }

  send(attempt: Attempt<T>): void {
    this.#writesBefore = writesBegun
    try {
      const result = scopes.run(attempt, this.#operation, new LazyContext(attempt, this))
      // V8 calls a new bound function faster than a new closure.
      Promise.resolve(result).then(attempt.answer.bind(attempt), this.#fail.bind(this, attempt))
    } catch (error) {
      this.#fail(attempt, error)
    }
  }

  resolve(value: T): void {
    this.#resolve?.(value)
    this.#forgetPromise()
  }

  reject(error: unknown, end: CallEnd): void {
    this.#reject?.(error !== undefined && error === this.#ownError ? error : errorOf(error, end))
    this.#forgetPromise()
  }

  #fail(attempt: Attempt<T>, error: unknown): void {
    const known = classifyError(error)
    const failure = known ?? attempt.scope.failureBelow
    if (failure !== known) this.#ownError = error
    failAttempt(attempt, error, this.#retryOn, this.safety === 'unsafe' ? unproven(failure) : failure)
  }

  /** The promise holds its caller's scope, so a job that starts its next run from inside the last would keep them all. */
  #forgetPromise(): void {
    this.#resolve = this.#reject = undefined
  }
}
