import { checkWork } from '../../base/check.ts'
import { randomId, storageFollowsAwait } from '../../base/platform.ts'
import type { Attempt } from '../../engine/attempt.ts'
import { writesBegun } from '../../engine/attempt-scope.ts'
import type { Work } from '../../engine/work.ts'
import { scopes } from '../../scope/context.ts'
import type { Scoped } from '../../scope/scope.ts'

/** An attempt, or something that makes its attempt only when asked. */
export interface Standin<T> extends Scoped {
  readonly attempt: Attempt<T>
  answer(value: T): void
  fail(error: unknown): void
}

/** What an operation is told about the attempt that it is. */
export class AttemptContext {
  /** Counts from 1. */
  readonly attempt: number
  readonly #source: Standin<never>

  constructor(source: Standin<never>, number: number) {
    this.attempt = number
    this.#source = source
  }

  /** Aborts when this attempt times out or the call is cancelled. Never after a success. */
  get signal(): AbortSignal {
    return this.#source.attempt.controller.signal
  }

  /** The time that this attempt has left. */
  get remainingMs(): number {
    const { dueAt, clock } = this.#source.attempt
    return Math.max(0, dueAt - clock.now())
  }

  /** A random key that is the same on every attempt of this call. */
  get idempotencyKey(): string {
    const { call } = this.#source.attempt
    const work = call.work as OperationWork<never>
    if (work.idempotencyKey === undefined) {
      work.idempotencyKey = randomId()
      // A key is for a write, and the code around this call would get another key if it ran again.
      call.parent?.countWrite({ writes: 0, unrepeatable: 1 })
    }
    return work.idempotencyKey
  }
}

export type Operation<T> = (context: AttemptContext) => T | PromiseLike<T>

/** A user's function, as work for the loop. */
export class OperationWork<T> implements Work<T> {
  readonly safety: 'safe' | 'unsafe'
  idempotencyKey: string | undefined
  readonly #operation: Operation<T>
  #resolve: ((value: T) => void) | undefined
  #reject: ((error: unknown) => void) | undefined
  #writesBefore = 0

  constructor(operation: Operation<T>, safety: 'safe' | 'unsafe', resolve: (value: T) => void, reject: () => void) {
    checkWork(operation)
    this.#operation = operation
    this.safety = safety
    this.#resolve = resolve
    this.#reject = reject
  }

  /** We cannot see what the function did before its connection was refused. */
  get opaque(): boolean {
    return this.safety === 'unsafe'
  }

  /** Where a scope cannot follow `await`, any write made meanwhile might be this function's. */
  get replayable(): boolean {
    return storageFollowsAwait || writesBegun === this.#writesBefore
  }

  send(attempt: Attempt<T>): void {
    this.#writesBefore = writesBegun
    this.run(attempt, attempt.number)
  }

  run(attempt: Standin<T>, number: number): void {
    try {
      const result = scopes.run(attempt, this.#operation, new AttemptContext(attempt as Standin<never>, number))
      // V8 calls a new bound function faster than a new closure.
      Promise.resolve(result).then(attempt.answer.bind(attempt), attempt.fail.bind(attempt))
    } catch (error) {
      attempt.fail(error)
    }
  }

  resolve(value: T): void {
    this.#resolve?.(value)
    this.#forgetPromise()
  }

  reject(error: unknown): void {
    this.#reject?.(error)
    this.#forgetPromise()
  }

  /** The promise holds its caller's scope, so a job that starts its next run from inside the last would keep them all. */
  #forgetPromise(): void {
    this.#resolve = this.#reject = undefined
  }
}
