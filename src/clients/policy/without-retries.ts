import { isObject } from '../../base/check.ts'
import { classifyError } from '../../failures/classify-error.ts'
import { innerScope, runIn } from '../../scope/context.ts'
import { SUSPECTED_WRITE } from '../../scope/verdict.ts'

/**
 * For a transaction: every call inside `run` fails fast, so that no lock is held through a backoff. A `retry` around it
 * repeats the whole, unless it has committed or may have.
 *
 * @example
 * await retry(() => withoutRetries(() => db.transaction(transfer)))
 */
export function withoutRetries<T>(run: () => T): T {
  const scope = innerScope(Infinity, 'always')
  const onError = (error: unknown): never => {
    if (!leavesCommitInDoubt(error)) scope.parent?.countWrite(SUSPECTED_WRITE, -1)
    throw error
  }
  scope.parent?.countWrite(SUSPECTED_WRITE)
  try {
    const result = runIn(scope, run)
    return isObject(result) && 'then' in result ? (Promise.resolve(result).catch(onError) as T) : result
  } catch (error) {
    return onError(error)
  }
}

/** A broken or silent connection may have been the one that carried the commit. An answer or a give-up was not. */
function leavesCommitInDoubt(error: unknown): boolean {
  const failure = classifyError(error)
  return failure?.outcome === 'unknown' && failure.status === undefined && failure.verdict === undefined
}
