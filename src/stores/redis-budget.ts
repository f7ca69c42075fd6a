import { checkOptions, TEXT } from '../base/check.ts'
import { BUDGET_RULES } from '../engine/options.ts'
import { TIMER_MS } from '../idempotency/options.ts'
import { within } from '../idempotency/within.ts'
import {
  BUDGET_DEFAULTS,
  type Budget,
  type BudgetOptions,
  DEPOSIT_SHARE,
  IDLE_REFILL_PER_MS,
  TokenBucket,
} from '../limits/budget.ts'
import { checkClient, LUA_NOW, type RedisClient, script } from './redis-client.ts'

export interface RedisBudgetOptions extends BudgetOptions {
  /** Budgets with one name are one budget. Name it after the dependency. Default `default`. */
  name?: string
  /** How long a retry waits for Redis before the local budget decides. Default 250. */
  timeoutMs?: number
}

const REPORT_EVERY_MS = 100
const REST_AFTER_FAILURE_MS = 1000

// TokenBucket, on the server's clock. The key expires once idleness would have filled it anyway.
const exchange = script<number>(`${LUA_NOW}
local deposit, wanted, reserve = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local saved = redis.call('HMGET', KEYS[1], 'tokens', 'usedAt', 'secondAt', 'thisSecond', 'lastSecond')
local tokens, usedAt, secondAt = tonumber(saved[1]) or reserve, tonumber(saved[2]) or now, tonumber(saved[3]) or now
local thisSecond, lastSecond = tonumber(saved[4]) or 0, tonumber(saved[5]) or 0
if tokens < reserve then tokens = math.min(reserve, tokens + math.max(0, now - usedAt) * ${IDLE_REFILL_PER_MS}) end
if now - secondAt >= 1000 then
  lastSecond, thisSecond, secondAt = now - secondAt < 2000 and thisSecond or 0, 0, now
end
thisSecond = thisSecond + deposit
tokens = math.min(tokens + deposit, math.max(reserve, lastSecond, thisSecond, 1))
local granted = tokens >= wanted and wanted or 0
redis.call('HSET', KEYS[1], 'tokens', tokens - granted, 'usedAt', now, 'secondAt', secondAt,
  'thisSecond', thisSecond, 'lastSecond', lastSecond)
redis.call('PEXPIRE', KEYS[1], math.ceil((reserve + 1) / ${IDLE_REFILL_PER_MS}))
return granted`)

/**
 * One retry budget for every process that uses the same name. Calls are reported in the background; only a retry asks
 * Redis. While Redis does not answer, each process spends a budget of its own.
 *
 * @example
 * const orders = policy({ name: 'orders', budget: redisBudget(redis, { name: 'orders' }) })
 */
export function redisBudget(client: RedisClient, options: RedisBudgetOptions = {}): Budget {
  checkClient('redisBudget', client)
  checkOptions(options, {
    name: TEXT,
    timeoutMs: TIMER_MS,
    ...BUDGET_RULES,
  })
  const {
    name = 'default',
    timeoutMs = 250,
    ratio = BUDGET_DEFAULTS.ratio,
    reserve = BUDGET_DEFAULTS.reserve,
  } = options
  const keys = [`stormless:budget:${name}`]
  const local = new TokenBucket({ ratio, reserve })
  let unreported = 0
  let reportDue = false
  let failedAt = Number.NEGATIVE_INFINITY

  /** Reports the calls so far and asks for `wanted` tokens. Undefined if Redis cannot say. */
  async function ask(wanted: 0 | 1): Promise<boolean | undefined> {
    const deposit = unreported * ratio * DEPOSIT_SHARE
    unreported = 0
    if (performance.now() - failedAt < REST_AFTER_FAILURE_MS) return undefined
    try {
      return Number(await within(timeoutMs, exchange(client, keys, [`${deposit}`, `${wanted}`, `${reserve}`]))) === 1
    } catch {
      failedAt = performance.now()
      return undefined
    }
  }

  function report() {
    reportDue = false
    if (unreported > 0) ask(0)
  }

  return {
    deposit(now) {
      local.deposit(now)
      unreported++
      if (reportDue) return
      reportDue = true
      setTimeout(report, REPORT_EVERY_MS).unref()
    },
    async withdraw(now) {
      // The local bucket pays either way, so that losing Redis in a storm does not hand out fresh reserves.
      const locally = local.withdraw(now)
      return (await ask(1)) ?? locally
    },
  }
}
