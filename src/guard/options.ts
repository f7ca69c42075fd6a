import { BOOLEAN, checkOptions, FINITE, POSITIVE, type Rule } from '../base/check.ts'
import { type Clock, systemClock } from '../base/clock.ts'
import type { Listener } from '../engine/events.ts'
import { BUDGET_RULES, POLICY_RULES } from '../engine/options.ts'
import type { BudgetOptions } from '../limits/budget.ts'

export interface GuardOptions {
  /** Names the guard in events. Default `guard`. */
  name?: string
  /** The most time that a request gets, from its arrival. Its caller can only shorten it. Default none. */
  deadlineMs?: number
  /** A request with less time left is refused before any work. Default 1. */
  minMs?: number
  /** The most requests handled at once. Others queue. Default none. */
  concurrency?: number
  /** Without `concurrency`, whether the guard finds a limit of its own under overload. Default true. */
  adaptive?: boolean
  /** When a handler that has not answered loses its slot. Default 30 000. */
  maxHoldMs?: number
  /** The retries that all callers together are invited to make. */
  budget?: BudgetOptions | false
  /** Hears of each request that the guard refuses. */
  onEvent?: Listener
  clock?: Clock
}

const { name, deadlineMs, concurrency, budget, onEvent, clock } = POLICY_RULES
const GUARD_RULES = {
  name,
  deadlineMs,
  minMs: FINITE,
  concurrency,
  adaptive: BOOLEAN,
  maxHoldMs: POSITIVE,
  budget,
  onEvent,
  clock,
} satisfies Record<keyof GuardOptions, Rule>

export type GuardSettings = ReturnType<typeof resolveGuardOptions>

export function resolveGuardOptions(options: GuardOptions) {
  checkOptions(options, GUARD_RULES)
  if (options.budget) checkOptions(options.budget, BUDGET_RULES, 'budget.')
  const { deadlineMs = Infinity, minMs = 1 } = options
  if (minMs >= deadlineMs) {
    throw new TypeError(
      `Option \`minMs\` (${minMs}) must be below \`deadlineMs\` (${deadlineMs}), or nothing could run`,
    )
  }
  return {
    name: options.name ?? 'guard',
    deadlineMs,
    minMs,
    concurrency: options.concurrency ?? Infinity,
    adaptive: options.adaptive ?? true,
    maxHoldMs: options.maxHoldMs ?? 30_000,
    budget: options.budget,
    onEvent: options.onEvent,
    clock: options.clock ?? systemClock,
  }
}
