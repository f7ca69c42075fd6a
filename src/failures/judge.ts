// What an error or an answer means to a call, once the user's `retryOn` has had its say.
import { isObject } from '../base/check.ts'
import type { RetryOn, Ruling } from '../engine/options.ts'
import type { Attempt, Meaning } from '../engine/work.ts'
import { BROKEN, type Failure } from '../scope/failure.ts'
import { classifyError, isAbort } from './classify-error.ts'
import { classifyStatus, statusFailure } from './classify-status.ts'
import type { HeaderReader } from './retry-after.ts'

/** Applies the user's ruling on top of ours. `forced` is the failure to assume when only the user sees one. */
export function overrule(ruling: Ruling, ours: Failure | undefined, forced: Failure): Failure | undefined {
  if (ruling === undefined) return ours
  if (ruling === 'refused') return { ...(ours ?? forced), outcome: 'not-sent' }
  return ruling ? (ours ?? forced) : undefined
}

/** Gets the user's ruling, at once unless it is a promise. The attempt's time runs meanwhile. */
export function consult(
  ask: () => Ruling | PromiseLike<Ruling>,
  onRuling: (ruling: Ruling) => void,
  onBug: (bug: unknown) => void,
): void {
  let ruling: Ruling | PromiseLike<Ruling>
  try {
    ruling = ask()
  } catch (bug) {
    return onBug(bug)
  }
  if (isObject(ruling)) Promise.resolve(ruling).then(onRuling, onBug)
  else onRuling(ruling as Ruling)
}

/** `keyed`: the request had an `Idempotency-Key`. */
export function meaningOfStatus(status: number, header: HeaderReader, keyed: boolean, ruling?: Ruling): Meaning {
  if (status < 400) return { status }
  const asFailure = statusFailure(status, header)
  const failure = overrule(ruling, classifyStatus(status, header, keyed), asFailure)
  return { status, failure, fault: !failure && status >= 500 ? asFailure : undefined }
}

/** For work that may have done something before its connection was refused, so that the refusal proves nothing. */
export const unproven = (failure: Failure | undefined): Failure | undefined =>
  failure?.outcome === 'not-sent' ? { ...failure, outcome: 'unknown' } : failure

/**
 * Ends an attempt with an error. `ours` is what we make of it. If `retryOn` throws, its error takes the place.
 * `hasActed`: part of the work is known to be done, so not even `retryOn` can call it refused.
 */
export function failAttempt<T>(
  attempt: Attempt<T>,
  error: unknown,
  retryOn: RetryOn | undefined,
  ours = classifyError(error),
  hasActed = false,
): void {
  const end = (ruling: Ruling) => {
    const failure = overrule(ruling, ours, BROKEN)
    // A signal that the work was given directly has aborted, which says nothing of the dependency.
    if (!failure && isAbort(error)) attempt.cancel(error)
    else attempt.fail(error, hasActed ? unproven(failure) : failure)
  }
  if (!retryOn || attempt.abandoned) return end(undefined)
  consult(
    () => retryOn(error),
    end,
    (bug) => attempt.fail(bug),
  )
}
