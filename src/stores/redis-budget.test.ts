import { Redis } from 'ioredis'
import { createClient } from 'redis'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { hasRedis, startRedis } from '../../test/support/redis.ts'
import { EVENTUALLY } from '../../test/support/waiting.ts'
import { policy } from '../index.ts'
import { seededRandom } from '../lab/random.ts'
import { redisBudget } from './redis-budget.ts'

const PATIENT = { timeoutMs: 30_000 }

async function spend(budget) {
  let granted = 0
  while (await budget.withdraw(0)) granted++
  return granted
}

describe.skipIf(!hasRedis())('redisBudget', () => {
  async function start() {
    const redis = await startRedis({ args: ['--appendonly', 'no'] })
    const client = await createClient({ url: redis.url })
      .on('error', () => {})
      .connect()
    onTestFinished(async () => {
      client.destroy()
      await redis.stop()
    })
    return { redis, client }
  }

  async function loadOfFleet(budgetOf) {
    const random = seededRandom(1)
    const [clients, callsEach] = [50, 100]
    let attempts = 0
    const halfFail = () => {
      attempts++
      if (random() < 0.5) throw Object.assign(new Error('unavailable'), { status: 503 })
    }
    const run = async () => {
      const orders = policy({ budget: budgetOf(), breaker: false, backoff: () => 0, deadlineMs: Infinity })
      for (let call = 0; call < callsEach; call++) await orders.retry(halfFail).catch(() => {})
    }
    await Promise.all(Array.from({ length: clients }, run))
    return attempts / (clients * callsEach)
  }

  test('holds 50 clients at 50% failure to 1.12× load, which their own budgets do not', async () => {
    const { client } = await start()
    const shared = await loadOfFleet(() => redisBudget(client, PATIENT))
    expect(shared).toBeLessThanOrEqual(1.12)
    expect(shared).toBeGreaterThan(1.05)
    expect(await loadOfFleet(() => ({}))).toBeGreaterThan(1.3)
  })

  test('is one reserve for each name, whatever the driver', async () => {
    const { redis, client } = await start()
    const other = new Redis(redis.url)
    onTestFinished(() => other.disconnect())
    expect(await spend(redisBudget(client, { ...PATIENT, reserve: 5 }))).toBe(5)
    expect(await spend(redisBudget(other, { ...PATIENT, reserve: 5 }))).toBe(0)
    expect(await spend(redisBudget(other, { ...PATIENT, reserve: 5, name: 'other' }))).toBe(5)
  })

  test("one process's successes pay for another's retries, in one command", async () => {
    const { client } = await start()
    const [healthy, failing] = [redisBudget(client, PATIENT), redisBudget(client, PATIENT)]
    await spend(failing)
    const sent = vi.spyOn(client, 'evalSha')
    for (let call = 0; call < 100; call++) healthy.deposit(0)
    expect(sent).not.toHaveBeenCalled()
    await vi.waitFor(() => expect(sent).toHaveBeenCalledTimes(1), EVENTUALLY)
    expect(await spend(failing)).toBe(9)
  })

  test.each(['down', 'stalled'])('falls back to a local budget while Redis is %s, and returns', async (fault) => {
    const { redis, client } = await start()
    const budget = redisBudget(client, { reserve: 3 })
    await (fault === 'down' ? redis.kill() : redis.command('client', 'pause', 60_000, 'write'))
    expect(await policy({ budget }).retry(() => 'no wait')).toBe('no wait')
    expect(await spend(budget)).toBe(3)
    await (fault === 'down' ? redis.restart() : redis.command('client', 'unpause'))
    await expect.poll(() => budget.withdraw(0), EVENTUALLY).toBe(true)
  })
})
