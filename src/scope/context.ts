import { checkWork } from '../base/check.ts'
import { systemClock, timerMs } from '../base/clock.ts'
import { createStorage } from '../base/platform.ts'
import { Scope, type Scoped } from './scope.ts'

/** Holds the scope that surrounds the running code. */
export const scopes = createStorage<Scoped>()

export const currentScope = (): Scope | undefined => scopes.getStore()?.scope

export function runIn<T>(scope: Scope | undefined, run: () => T): T {
  checkWork(run)
  return scopes.run(scope, run)
}

/** A scope inside the current one. */
export function innerScope(deadlineMs: number, failFast?: 'always'): Scope {
  const parent = currentScope()
  const clock = parent?.clock ?? systemClock
  return new Scope(parent, clock, clock.now() + deadlineMs, failFast)
}

/**
 * Gives every call made inside `run` a shared deadline. It can shorten the surrounding one, never lengthen it.
 *
 * @example
 * await withDeadline(500, async () => render(await fetch(user), await fetch(orders)))
 */
export function withDeadline<T>(ms: number, run: () => T): T {
  if (typeof ms !== 'number' || Number.isNaN(ms)) throw new TypeError(`withDeadline needs milliseconds, not ${ms}`)
  return runIn(innerScope(ms), run)
}

/**
 * Runs background work outside the surrounding request or attempt, free of its deadline.
 *
 * @example
 * detached(() => sendReceipt(order)).catch(report)
 */
export const detached = <T>(run: () => T): T => runIn(undefined, run)

/** Whole milliseconds until the surrounding deadline. With none, it is the longest delay that timers accept. */
export function timeLeft(): number {
  const scope = currentScope()
  return timerMs(scope ? scope.deadlineOn(scope.clock) - scope.clock.now() : Infinity)
}
