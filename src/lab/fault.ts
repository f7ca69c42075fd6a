import { COUNT, checkOptions, FINITE, FRACTION, isObject, POSITIVE, type Rule } from '../base/check.ts'

const FAULT_KINDS = ['error', 'drop', 'slow', 'hang', 'restart'] as const

/** A stretch of time, counted from the start of a run. */
export interface Period {
  /** When it begins. Default 0. */
  readonly atMs?: number
  /** How long it lasts. Default for ever. */
  readonly forMs?: number
}

export interface Fault extends Period {
  /**
   * - `error`: answers `status` at once, and uses no worker.
   * - `drop`: reads the request, then closes the connection.
   * - `slow`: the work takes `latencyMs`.
   * - `hang`: the request keeps its worker until the fault ends, and only then is its work begun.
   * - `restart`: all queued and running work is lost, and connections are refused.
   */
  readonly kind: (typeof FAULT_KINDS)[number]
  /** The share of requests that it strikes. Default 1. A restart strikes all. */
  readonly rate?: number
  /** For `error`. Default 503. */
  readonly status?: number
  /** For `error`, such as `{ 'retry-after': '1' }`. */
  readonly headers?: Readonly<Record<string, string>>
  /** For `slow`, which needs it. */
  readonly latencyMs?: number
}

export const startOf = (period: Period) => period.atMs ?? 0
export const endOf = (period: Period) => startOf(period) + (period.forMs ?? Infinity)
export const covers = (period: Period, elapsedMs: number) => elapsedMs >= startOf(period) && elapsedMs < endOf(period)

const FAULT_RULES = {
  kind: [`one of ${FAULT_KINDS.join(', ')}`, (value) => FAULT_KINDS.includes(value as Fault['kind'])],
  atMs: FINITE,
  forMs: POSITIVE,
  rate: FRACTION,
  status: ['a status from 200 to 599', (value) => COUNT[1](value) && Number(value) >= 200 && Number(value) < 600],
  headers: ['an object', isObject],
  latencyMs: FINITE,
} satisfies Record<keyof Fault, Rule>

export function checkFault(fault: Fault): void {
  checkOptions(fault, FAULT_RULES, 'fault.')
  if (!fault.kind) throw new TypeError(`A fault needs a \`kind\`: ${FAULT_RULES.kind[0]}`)
  if (fault.kind === 'slow' && fault.latencyMs === undefined) throw new TypeError('A `slow` fault needs `latencyMs`')
}
