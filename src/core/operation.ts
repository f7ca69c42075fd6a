import { type Attempt, writesBegun } from './attempt.ts'
import { Call } from './call.ts'
import { scopes } from './context.ts'
import type { Dependency } from './dependency.ts'
import type { Settings } from './options.ts'
import { randomId, storageFollowsAwait } from './platform.ts'
import type { Work } from './work.ts'

/** What an operation is told about the attempt that it is. */
export class AttemptContext {
  /** Counts from 1. */
  readonly attempt: number
  readonly #attempt: Attempt<never>
  readonly #work: { idempotencyKey?: string }

  constructor(attempt: Attempt<never>, work: { idempotencyKey?: string }) {
    this.attempt = attempt.number
    this.#attempt = attempt
    this.#work = work
  }

  /** Aborts when this attempt times out or the call is cancelled. Never after a success. */
  get signal(): AbortSignal {
    return this.#attempt.controller.signal
  }

  /** The time that this attempt has left. */
  get remainingMs(): number {
    return this.#attempt.remainingMs
  }

  /** A random key that is the same on every attempt of this call. */
  get idempotencyKey(): string {
    if (this.#work.idempotencyKey === undefined) {
      this.#work.idempotencyKey = randomId()
      // A key is for a write, and the code around this call would get another key if it ran again.
      this.#attempt.parent?.countWrite({ writes: 0, unrepeatable: 1 })
    }
    return this.#work.idempotencyKey
  }
}

export type Operation<T> = (context: AttemptContext) => T | PromiseLike<T>

/** A user's function, as work for the loop. */
export class OperationWork<T> implements Work<T> {
  readonly safety: 'safe' | 'unsafe'
  readonly resolve: (value: T) => void
  readonly reject: (error: unknown) => void
  idempotencyKey: string | undefined
  readonly #operation: Operation<T>
  #writesBefore = 0

  constructor(operation: Operation<T>, safety: 'safe' | 'unsafe', resolve: (value: T) => void, reject: () => void) {
    if (typeof operation !== 'function') throw new TypeError('Pass a function that starts the work, not its result')
    this.#operation = operation
    this.safety = safety
    this.resolve = resolve
    this.reject = reject
  }

  /** We cannot see what the function did before its connection was refused. */
  get opaque(): boolean {
    return this.safety === 'unsafe'
  }

  /** Where a scope cannot follow `await`, any write made meanwhile might be this function's. */
  get replayable(): boolean {
    return storageFollowsAwait || writesBegun === this.#writesBefore
  }

  start(dependency: Dependency, settings: Settings, signal: AbortSignal | undefined): void {
    new Call(dependency, settings, this, scopes.getStore()).start(signal)
  }

  send(attempt: Attempt<T>): void {
    this.#writesBefore = writesBegun
    const context = new AttemptContext(attempt as Attempt<never>, this)
    Promise.resolve(scopes.run(attempt, this.#operation, context)).then(
      (value) => attempt.answer(value),
      (error) => attempt.fail(error),
    )
  }
}
