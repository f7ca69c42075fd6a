import { BOOLEAN, FUNCTION, type Rule } from '../base/check.ts'
import { DAY_MS } from '../base/clock.ts'
import { ISOLATION, type Isolation } from '../sql/port.ts'
import type { Store } from './store.ts'

/** Options of both `idempotency()` and `runOnce()`. */
export interface KeyOptions<Tx = unknown> {
  store: Store<Tx>
  /** The work is safe to run again, so a failure or a crash frees the key. */
  rerun?: boolean
  /** Commits the work's writes and the key's record together. Needs `postgresStore`. */
  transaction?: boolean
  /** The level of that transaction. Default: the database's. */
  isolation?: Isolation
  /** How long a result is kept. Default 24 hours. */
  ttlMs?: number
  /** How long after its process dies that work counts as running. Default 10 000. */
  leaseMs?: number
  /** Work that takes longer is taken for dead, though it may still finish. Default 15 minutes. */
  maxRunMs?: number
  /** How long a request waits for the store. Default 1000. */
  storeTimeoutMs?: number
  /** A larger result is delivered but not kept. Default 1 MiB. */
  maxResponseBytes?: number
  /** Told of failures of the store and of hooks. By default they go to the console, at most one in 10 s. */
  onError?(error: unknown): void
}

export type KeySettings = Required<Omit<KeyOptions, 'isolation'>> & Pick<KeyOptions, 'isolation'>

const wholeUpTo = (max: number): Rule => [
  `a whole number from 1 to ${max}`,
  (value) => Number.isInteger(value) && (value as number) >= 1 && (value as number) <= max,
]
export const TIMER_MS = wholeUpTo(2 ** 31 - 1)
// In base64, this still fits a JavaScript string and a Redis value.
export const BYTES = wholeUpTo(256 * 1024 * 1024)

const STORE_METHODS = ['claim', 'renew', 'finish', 'release', 'read', 'unknown'] as const

export const KEY_RULES: Record<keyof KeyOptions, Rule> = {
  store: [
    'a store, such as postgresStore(pool)',
    (store) => STORE_METHODS.every((method) => typeof (store as Store | null)?.[method] === 'function'),
  ],
  rerun: BOOLEAN,
  transaction: BOOLEAN,
  isolation: ISOLATION,
  ttlMs: wholeUpTo(10 * 366 * DAY_MS),
  leaseMs: TIMER_MS,
  maxRunMs: TIMER_MS,
  storeTimeoutMs: TIMER_MS,
  maxResponseBytes: BYTES,
  onError: FUNCTION,
}

const LOG_GAP_MS = 10_000
let loggedAt = Number.NEGATIVE_INFINITY

export function logSparingly(error: unknown): void {
  if (performance.now() - loggedAt < LOG_GAP_MS) return
  loggedAt = performance.now()
  console.error('stormless idempotency:', error)
}

export function keySettings(options: KeyOptions): KeySettings {
  if (!options.store) throw new TypeError('Option `store` is required, such as postgresStore(pool)')
  if (options.transaction && !options.store.transactions)
    throw new TypeError('transaction: true needs postgresStore(db)')
  if (options.isolation && !options.transaction) throw new TypeError('Option `isolation` needs transaction: true')
  return {
    store: options.store,
    rerun: options.rerun ?? false,
    transaction: options.transaction ?? false,
    isolation: options.isolation,
    ttlMs: options.ttlMs ?? DAY_MS,
    leaseMs: options.leaseMs ?? 10_000,
    maxRunMs: options.maxRunMs ?? 15 * 60_000,
    storeTimeoutMs: options.storeTimeoutMs ?? 1000,
    maxResponseBytes: options.maxResponseBytes ?? 1024 * 1024,
    onError(error) {
      try {
        ;(options.onError ?? logSparingly)(error)
      } catch (failure) {
        // A broken logger must not come between finished work and its record.
        logSparingly(failure)
      }
    },
  }
}
