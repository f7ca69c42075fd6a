import { BoundedMap } from '../../base/bounded-map.ts'
import { checkOptions, isObject, type Rule } from '../../base/check.ts'
import type { Clock } from '../../base/clock.ts'
import { createCall } from '../../engine/call.ts'
import { Dependency, type Snapshot } from '../../engine/dependency.ts'
import { POLICY_RULES, type PolicyOptions, resolveOptions, type Settings } from '../../engine/options.ts'
import { currentScope } from '../../scope/context.ts'
import { type Operation, OperationWork } from './operation.ts'

export interface CallOptions {
  /** Cancels the call, which rejects at once with the signal's reason. */
  signal?: AbortSignal
}

export interface Policy {
  /** Runs work that is safe to repeat. */
  retry<T>(operation: Operation<T>, options?: CallOptions): Promise<T>
  /** Runs work that must never be repeated, here or by an enclosing `retry`. */
  once<T>(operation: Operation<T>, options?: CallOptions): Promise<T>
  snapshot(): Snapshot
  /** For tests: forgets all that it has learned. Calls under way finish as they would have. */
  reset(): void
}

export const CALL_RULES = {
  signal: ['an AbortSignal', (value) => isObject(value) && 'aborted' in value],
} satisfies Record<string, Rule>

/**
 * Makes the policy for one dependency. Keep it and reuse it: it holds the budget and the breaker.
 *
 * @example
 * const orders = policy({ name: 'orders', deadlineMs: 2_000 })
 * const order = await orders.retry(({ signal }) => loadOrder(id, signal))
 */
export function policy(options: PolicyOptions = {}): Policy {
  const settings = resolveOptions(options)
  let dependency = new Dependency(settings)
  const run =
    (safety: 'safe' | 'unsafe') =>
    <T>(operation: Operation<T>, call?: CallOptions) =>
      new Promise<T>((resolve, reject) => {
        if (call) checkOptions(call, CALL_RULES)
        const work = new OperationWork(operation, safety, settings.retryOn, resolve, reject)
        createCall(dependency, settings, work, currentScope()).start(call?.signal)
      })
  const reset = () => {
    dependency = new Dependency(settings)
  }
  return { retry: run('safe'), once: run('unsafe'), snapshot: () => dependency.snapshot(), reset }
}

export type RetryOptions = Omit<PolicyOptions, 'budget' | 'breaker' | 'concurrency' | 'rate' | 'wait'> & CallOptions

const NEEDS_POLICY: Rule = ['given to policy(), which keeps its state between calls', () => false]
const RETRY_RULES = {
  ...POLICY_RULES,
  ...CALL_RULES,
  budget: NEEDS_POLICY,
  breaker: NEEDS_POLICY,
  concurrency: NEEDS_POLICY,
  rate: NEEDS_POLICY,
  wait: NEEDS_POLICY,
}
const sharedByClock = new WeakMap<Clock, BoundedMap<Dependency>>()
let defaults: Settings | undefined

/** No breaker: unrelated work shares this, and one dead dependency must not stop the rest. */
function sharedDependency({ name, clock }: Settings): Dependency {
  const shared = sharedByClock.get(clock) ?? new BoundedMap<Dependency>((each) => each.isInUse)
  if (shared.size === 0) sharedByClock.set(clock, shared)
  return shared.remember(name, () => new Dependency(resolveOptions({ name, clock, breaker: false })))
}

/**
 * Runs work that is safe to repeat, on a budget that the whole process shares. A `name` gives it a budget of its own.
 *
 * @example
 * const rows = await retry(({ signal }) => load(signal))
 */
export function retry<T>(operation: Operation<T>, options?: RetryOptions): Promise<T> {
  return new Promise((resolve, reject) => {
    defaults ??= resolveOptions({})
    const settings = options ? resolveOptions(options, RETRY_RULES) : defaults
    const work = new OperationWork(operation, 'safe', settings.retryOn, resolve, reject)
    createCall(sharedDependency(settings), settings, work, currentScope()).start(options?.signal)
  })
}
