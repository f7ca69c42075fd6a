import { checkWork } from '../base/check.ts'
import { systemClock } from '../base/clock.ts'
import { createStorage } from '../base/platform.ts'
import { Scope, type Scoped } from './scope.ts'

/** Holds the scope that surrounds the running code. */
export const scopes = createStorage<Scoped>()

export const currentScope = (): Scope | undefined => scopes.getStore()?.scope

function runIn<T>(scope: Scope | undefined, run: () => T): T {
  checkWork(run)
  return scopes.run(scope, run)
}

function within<T>(ms: number, failFast: Scope['failFast'], run: () => T): T {
  const parent = currentScope()
  const clock = parent?.clock ?? systemClock
  return runIn(new Scope(parent, clock, clock.now() + ms, failFast), run)
}

/**
 * Gives every call made inside `run` a shared deadline. It can shorten the surrounding one, never lengthen it.
 *
 * @example
 * await withDeadline(500, async () => render(await fetch(user), await fetch(orders)))
 */
export function withDeadline<T>(ms: number, run: () => T): T {
  if (typeof ms !== 'number' || Number.isNaN(ms)) throw new TypeError(`withDeadline needs milliseconds, not ${ms}`)
  return within(ms, undefined, run)
}

/**
 * Makes every call inside `run` fail fast, so that no lock is held through a backoff. A `retry` around it still works.
 *
 * @example
 * await retry(() => withoutRetries(() => db.transaction(transfer)))
 */
export const withoutRetries = <T>(run: () => T): T => within(Infinity, 'always', run)

/**
 * Runs background work outside the surrounding request or attempt, free of its deadline.
 *
 * @example
 * detached(() => sendReceipt(order)).catch(report)
 */
export const detached = <T>(run: () => T): T => runIn(undefined, run)

/** Milliseconds until the surrounding deadline, or `Infinity` if there is none. */
export function timeLeft(): number {
  const scope = currentScope()
  return scope ? Math.max(0, scope.deadlineOn(scope.clock) - scope.clock.now()) : Infinity
}
