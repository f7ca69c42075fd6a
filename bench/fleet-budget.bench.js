// The load that a fleet puts on a dependency which fails half its attempts, with budgets of their own and with one in Redis.
//
// 50 clients stand for 50 processes: each has its own policy, with default settings, and its own connection to Redis.
// Each starts 20 calls a second for 5 s. The dependency is a function that fails at random, from a seed.
import { setTimeout as sleep } from 'node:timers/promises'
import { createClient } from 'redis'
import { policy } from 'stormless'
import { redisBudget } from 'stormless/stores'
import { seededRandom } from 'stormless/testing'
import { printTable } from './support/measure.js'
import { source } from './support/processes.js'

const { hasRedis, startRedis } = await source('test/support/redis.ts')
if (!hasRedis()) process.exit()

const [CLIENTS, CALLS_EACH, GAP_MS] = [50, 100, 50]
const unavailable = Object.assign(new Error('unavailable'), { status: 503 })

async function measure(budgets) {
  const random = seededRandom(1)
  let attempts = 0
  function dependency() {
    attempts++
    if (random() < 0.5) throw unavailable
  }
  async function client(budget) {
    const orders = policy({ budget })
    const calls = []
    for (let call = 0; call < CALLS_EACH; call++) {
      calls.push(
        orders.retry(dependency).then(
          () => 1,
          () => 0,
        ),
      )
      await sleep(GAP_MS)
    }
    return Promise.all(calls)
  }
  const results = (await Promise.all(budgets.map(client))).flat()
  const successes = results.filter(Boolean).length
  return {
    load: `${(attempts / results.length).toFixed(3)}×`,
    success: `${((100 * successes) / results.length).toFixed(1)}%`,
  }
}

const redis = await startRedis({ args: ['--appendonly', 'no'] })
const connect = () =>
  createClient({ url: redis.url })
    .on('error', () => {})
    .connect()
const clients = await Promise.all(Array.from({ length: CLIENTS }, connect))
const shared = () => clients.map((client) => redisBudget(client))

const rows = [
  { budget: 'one in each process', ...(await measure(clients.map(() => ({})))) },
  { budget: 'redisBudget', ...(await measure(shared())) },
]
await redis.stop()
rows.push({ budget: 'redisBudget, Redis down', ...(await measure(shared())) })
for (const client of clients) client.destroy()
printTable(`${CLIENTS} clients, ${CLIENTS * CALLS_EACH} calls, half of all attempts fail`, rows)
