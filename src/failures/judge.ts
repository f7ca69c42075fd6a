// What an error or an answer means to a call, once the user's `retryOn` has had its say.
import type { RetryOn } from '../engine/options.ts'
import type { Attempt, Meaning } from '../engine/work.ts'
import { BROKEN, type Failure } from '../scope/failure.ts'
import { classifyError, isAbort } from './classify-error.ts'
import { classifyStatus, statusFailure } from './classify-status.ts'
import type { HeaderReader } from './retry-after.ts'

/** Applies the user's classifier on top of ours. `forced` is the failure to assume when only the user sees one. */
function overrule(transient: boolean | undefined, ours: Failure | undefined, forced: Failure) {
  if (transient === undefined) return ours
  if (Object(transient) instanceof Promise) {
    throw new TypeError('Option `retryOn` must return its answer, not a promise')
  }
  return transient ? (ours ?? forced) : undefined
}

/** `transient` is the user's word on it. `keyed`: the request had an `Idempotency-Key`. */
export function meaningOfStatus(status: number, header: HeaderReader, keyed: boolean, transient?: boolean): Meaning {
  if (status < 400) return { status }
  const asFailure = statusFailure(status, header)
  const failure = overrule(transient, classifyStatus(status, header, keyed), asFailure)
  return { status, failure, fault: !failure && status >= 500 ? asFailure : undefined }
}

/** For work that may have done something before its connection was refused, so that the refusal proves nothing. */
export const unproven = (failure: Failure | undefined): Failure | undefined =>
  failure?.outcome === 'not-sent' ? { ...failure, outcome: 'unknown' } : failure

/** Ends an attempt with an error. `ours` is what we make of it. If `retryOn` throws, its error takes the place. */
export function failAttempt<T>(
  attempt: Attempt<T>,
  error: unknown,
  retryOn: RetryOn | undefined,
  ours = classifyError(error),
): void {
  let failure: Failure | undefined
  try {
    failure = attempt.abandoned ? undefined : overrule(retryOn?.(error), ours, BROKEN)
  } catch (bug) {
    return attempt.fail(bug)
  }
  // A signal that the work was given directly has aborted, which says nothing of the dependency.
  if (!failure && isAbort(error)) attempt.cancel(error)
  else attempt.fail(error, failure)
}
