import type { Attempt } from './attempt.ts'
import type { Call } from './call.ts'

/**
 * - `safe`: a read, or declared safe to repeat.
 * - `keyed`: a write with an idempotency key.
 * - `idempotent`: PUT or DELETE. Safe to repeat unless we abandoned it, for then it may land after a later write.
 * - `unsafe`: repeated only if it provably never left.
 */
export type Safety = 'safe' | 'keyed' | 'idempotent' | 'unsafe'

/** What a call sends. Functions, fetch, the gateway and the simulator each implement it, and run the same loop. */
export interface Work<T> {
  readonly safety: Safety
  /** A keyed write's key, if its author chose it. One that we made up would differ when the code around it ran again. */
  readonly key?: string
  /** False once it cannot be sent again, such as a stream read past its buffer. */
  readonly replayable?: boolean
  /** True if a connect failure may have come after something else had left, and so proves nothing. */
  readonly opaque?: boolean
  /** The HTTP method and origin, for events. */
  readonly method?: string
  readonly origin?: string
  /** Starts one attempt, which it ends with `attempt.answer` or `attempt.fail`. */
  send(attempt: Attempt<T>): void
  /** Frees an answer that no one will read. */
  discard?(answer: T): void
  /** The call ended with an answer. If it gave up, that is the last attempt's, and `call.reason` is set. */
  resolve(answer: T, call: Call<T>): void
  /** The call ended with a `RetryError`, an error that is not transient, or the reason it was cancelled for. */
  reject(error: unknown, call: Call<T>): void
}
