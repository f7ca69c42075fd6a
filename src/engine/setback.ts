import { classifyError, overrule } from '../failures/classify-error.ts'
import type { Attempt } from './attempt.ts'
import type { Call } from './call.ts'
import { BROKEN, type Failure } from './failure.ts'
import { reportOf } from './report.ts'
import { RetryError } from './retry-error.ts'

/** What an attempt ended with instead of a success: an answer or an error, and the transient failure that it stands for. */
export interface Setback<T> {
  readonly failure?: Failure
  readonly answer?: { value: T }
  readonly error?: unknown
  /** The error is the user's own, thrown after a call inside failed fast, so it is never wrapped. */
  readonly foreign?: boolean
}

/** If `retryOn` throws, its own error takes the place of the one that it was asked about. */
export function setbackOf<T>({ call, scope }: Attempt<T>, error: unknown): Setback<T> {
  try {
    const ours = classifyError(error)
    const failure = overrule(call.settings.retryOn?.(error), ours ?? scope.failureBelow, BROKEN)
    return { failure, error, foreign: !ours && failure === scope.failureBelow }
  } catch (bug) {
    return { error: bug }
  }
}

/** Ends a call that gave up: with its last answer if it has one, and otherwise with an error. */
export function deliver<T>(call: Call<T>, last: Setback<T> | undefined, failure: Failure, now: number): void {
  if (last?.answer) call.work.resolve(last.answer.value, call)
  else call.work.reject(last?.foreign ? last.error : new RetryError(reportOf(call, now), failure, last?.error), call)
}
