import { currentScope } from '../scope/context.ts'
import type { RequestScope } from './request-scope.ts'

export function currentRequest(): RequestScope | undefined {
  let scope = currentScope()
  // Not by `instanceof`, since the guard may come from the package's other build.
  while (scope && !('signal' in scope)) scope = scope.parent
  return scope as RequestScope | undefined
}

/**
 * The signal of the request being handled. It aborts when the deadline passes or the caller disconnects, but never once
 * a write has left or the response has begun. Outside a guarded request it never aborts.
 *
 * @example
 * const rows = await collection.find(filter, { signal: requestSignal() }).toArray()
 */
export const requestSignal = (): AbortSignal => (currentRequest() ?? new AbortController()).signal

/**
 * Frees the request being handled from its deadline, so that it runs to its end. Call it before a write that stormless
 * cannot see. It counts as that write, so no layer above runs the request again. Outside a guarded request it does nothing.
 *
 * @example
 * liftDeadline()
 * await db.query('UPDATE stock SET reserved = reserved + 1 WHERE id = $1', [id])
 * await fetch(shipping, { method: 'POST', body })
 */
export function liftDeadline(): void {
  if (currentRequest()) currentScope()?.countWrite({ safety: 'unsafe' })
}
