import {
  CLOCK,
  COUNT,
  checkOptions,
  FINITE,
  FRACTION,
  FUNCTION,
  isObject,
  POSITIVE,
  type Rule,
  TEXT,
} from '../base/check.ts'
import { type Clock, systemClock } from '../base/clock.ts'
import type { BreakerOptions } from '../limits/breaker.ts'
import type { Budget, BudgetOptions } from '../limits/budget.ts'
import type { RateOptions } from '../limits/rate.ts'
import { type Backoff, type BackoffOptions, fullJitter } from './backoff.ts'
import type { Listener } from './events.ts'

export const LAYERS = ['nearest', 'here', 'every'] as const
export type Layer = (typeof LAYERS)[number]

/** `undefined` keeps the default. `'refused'`: transient, and the server did not act, so even a POST may go again. */
export type Ruling = boolean | 'refused' | undefined

/** Decides whether an error, or a response with status 400 or above, is transient. */
export type RetryOn = (failure: unknown) => Ruling | PromiseLike<Ruling>

/** What `onRetry` is told. */
export interface RetryContext {
  /** The number of the attempt that has failed, from 1. */
  readonly attempt: number
  readonly error?: unknown
  readonly status?: number
  /** From an HTTP client: the request's headers, which may be changed for the next attempt. */
  readonly headers?: Headers
}

export interface WaitOptions {
  /** How long an outage is waited out. Default 10 minutes. */
  maxMs?: number
}

export interface PolicyOptions {
  /** Names the dependency in errors and events. */
  name?: string
  /** Covers every attempt and wait. An inherited deadline can only shorten it. Default 10 000. */
  deadlineMs?: number
  /** The most times that the work is sent, the first included. Default 5. */
  attempts?: number
  /** Abandons one attempt, so that another can follow. Default none. */
  attemptTimeoutMs?: number
  backoff?: BackoffOptions | Backoff
  budget?: BudgetOptions | Budget | false
  breaker?: BreakerOptions | false
  /** The most attempts in flight. Others queue. Default none. */
  concurrency?: number
  /** The most attempts started in any second. Others queue. Default none. */
  rate?: RateOptions
  /** For batch jobs: wait out an outage, a full queue and rate limits, with the deadline paused. */
  wait?: boolean | WaitOptions
  /** Which layer of a chain retries: the one `nearest` the failure (default), this one (`here`), or `every` one. */
  layer?: Layer
  retryOn?: RetryOn
  /** Awaited before each retry, within the deadline. If it throws, the call rejects with that error. */
  onRetry?: (retry: RetryContext) => unknown
  onEvent?: Listener
  clock?: Clock
  random?: () => number
}

export const POLICY_DEFAULTS = { deadlineMs: 10_000, attempts: 5, layer: 'nearest' } as const

export const BACKOFF_RULES = { baseMs: FINITE, capMs: FINITE }
export const BUDGET_RULES = { ratio: FRACTION, reserve: FINITE }
export const BREAKER_RULES = { failures: COUNT, holdMs: FINITE, cooldownMs: FINITE }
const OBJECT_OR_FALSE: Rule = ['an object or false', (value) => value === false || isObject(value)]

export const POLICY_RULES = {
  name: TEXT,
  deadlineMs: POSITIVE,
  attempts: COUNT,
  attemptTimeoutMs: POSITIVE,
  backoff: ['an object or a function', (value) => typeof value === 'function' || isObject(value)],
  budget: OBJECT_OR_FALSE,
  breaker: OBJECT_OR_FALSE,
  concurrency: COUNT,
  rate: ['an object with `perSecond`', (value) => isObject(value) && value.perSecond !== undefined],
  wait: ['true, false or an object', (value) => typeof value === 'boolean' || isObject(value)],
  layer: [`one of ${LAYERS.join(', ')}`, (value) => LAYERS.includes(value as Layer)],
  retryOn: FUNCTION,
  onRetry: FUNCTION,
  onEvent: FUNCTION,
  clock: CLOCK,
  random: FUNCTION,
} satisfies Record<keyof PolicyOptions, Rule>

/** Checked options with their defaults filled in. */
export type Settings = ReturnType<typeof resolveOptions>

export const isBudget = (budget: PolicyOptions['budget']): budget is Budget => !!budget && 'withdraw' in budget

/** `rules` are for a caller that takes options of its own beside a policy's. */
export function resolveOptions(options: PolicyOptions, rules: Record<string, Rule> = POLICY_RULES) {
  checkOptions(options, rules)
  const { backoff = {}, budget = {}, breaker = {}, rate, wait } = options
  if (typeof backoff !== 'function') checkOptions(backoff, BACKOFF_RULES, 'backoff.')
  if (budget && !isBudget(budget)) checkOptions(budget, BUDGET_RULES, 'budget.')
  if (breaker) checkOptions(breaker, BREAKER_RULES, 'breaker.')
  if (rate) checkOptions(rate, { perSecond: POSITIVE }, 'rate.')
  if (typeof wait === 'object') checkOptions(wait, { maxMs: POSITIVE }, 'wait.')
  return {
    name: options.name ?? 'default',
    deadlineMs: options.deadlineMs ?? POLICY_DEFAULTS.deadlineMs,
    /** The built-in deadline never cuts a response body or a write in flight. */
    deadlineIsDefault: options.deadlineMs === undefined,
    attempts: options.attempts ?? POLICY_DEFAULTS.attempts,
    attemptTimeoutMs: options.attemptTimeoutMs ?? Infinity,
    backoff: typeof backoff === 'function' ? backoff : fullJitter(backoff),
    budget,
    breaker,
    concurrency: options.concurrency ?? Infinity,
    rate,
    wait: !!wait,
    maxWaitMs: (typeof wait === 'object' && wait.maxMs) || 600_000,
    layer: options.layer ?? POLICY_DEFAULTS.layer,
    retryOn: options.retryOn,
    onRetry: options.onRetry,
    onEvent: options.onEvent,
    clock: options.clock ?? systemClock,
    random: options.random ?? Math.random,
  }
}
