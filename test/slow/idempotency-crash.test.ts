// Keyed charges go from createFetch through the gateway to two services, while responses are dropped and processes get
// SIGKILL. The seed fixes who is killed, at which charge, and which responses are dropped; timing is the machine's.
// The full run: CRASH_CHARGES=2000 CRASH_SEED=1 npx vitest run --mode slow idempotency-crash
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { expect, onTestFinished, test } from 'vitest'
import { createFetch } from '../../src/index.ts'
import { seededRandom } from '../../src/lab/random.ts'
import { readLedger, startChargeService, startProcess } from '../support/charges.ts'
import { scratchFolder } from '../support/programs.ts'
import { durableBackends } from '../support/stores.ts'

const CHARGES = Number(process.env.CRASH_CHARGES ?? 120)
const SEED = Number(process.env.CRASH_SEED ?? 1)
const KILLS = Math.max(4, Math.ceil(CHARGES / 100))
const CLIENTS = 20
const LEASE_MS = 500
const TIMEOUT_MS = 120_000 + CHARGES * 300

async function inParallel(items, work) {
  const queue = items.values()
  const client = async () => {
    for (const item of queue) await work(item)
  }
  await Promise.all(Array.from({ length: CLIENTS }, client))
}

async function query(url, sql) {
  const client = new pg.Client(url)
  await client.connect()
  return (await client.query(sql).finally(() => client.end())).rows
}

/** `keptBy`: `service`, `transaction`, `gateway`, or `nobody`. Without a `library`, transactions are pg's. */
async function startSystem(backend, keptBy, library) {
  const store = await backend.start()
  const folder = scratchFolder('crash')
  const [ledger, config] = [join(folder, 'ledger'), join(folder, 'gateway.json')]
  const transaction = keptBy === 'transaction'
  const processes = []
  onTestFinished(async () => {
    await Promise.all(processes.map((each) => each.kill()))
    await store.stop()
  })
  writeFileSync(ledger, '')
  if (transaction) await query(store.url, 'CREATE TABLE charges (key text, id text)')

  const keys = { store: store.url, leaseMs: LEASE_MS }
  const inService = (transaction || keptBy === 'service') && { ...keys, transaction, library }
  const startService = (seed) => startChargeService({ ledger, dropRate: 0.05, seed, ...inService })
  processes.push(...(await Promise.all([SEED, SEED + 1].map(startService))))
  const idempotency = keptBy === 'gateway' ? { ...keys, caller: ['authorization'] } : 'upstream'
  const upstreams = { charges: { servers: processes.map(({ url }) => url) } }
  const gateway = await startProcess((listen) => {
    writeFileSync(
      config,
      JSON.stringify({ listen, upstreams, routes: [{ path: '/', upstream: 'charges', idempotency }] }),
    )
    return [join(import.meta.dirname, '../../src/cli.ts'), 'gateway', config]
  }, /listening/i)
  processes.push(gateway)

  return {
    url: gateway.url,
    victims: store.kill ? [store, ...processes] : processes,
    executions: async () => (transaction ? query(store.url, 'SELECT * FROM charges') : readLedger(ledger)),
  }
}

async function crash(backend, keptBy, library?) {
  const { url, victims, executions } = await startSystem(backend, keptBy, library)
  const random = seededRandom(SEED)
  const fetch = createFetch({ deadlineMs: 5000, backoff: { baseMs: 50, capMs: 200 } })
  let replays = 0

  /** The charge's id, or undefined if its outcome is unknown. Like a job queue, it asks until it is told one or the other. */
  async function charge(key) {
    for (;;) {
      const init = { method: 'POST', body: key, headers: { authorization: 'ann' }, idempotencyKey: key }
      const response = await fetch(`${url}/charges`, init).catch(() => undefined)
      const body = await response?.text().catch(() => undefined)
      if (response?.headers.has('idempotent-replayed')) replays++
      if (body && response.status === 201) return body
      if (body?.includes('outcome-unknown')) return undefined
      if (response) expect([201, 409, 500, 502, 503, 504]).toContain(response.status)
      await sleep(100)
    }
  }

  const keys = Array.from({ length: CHARGES }, (_, n) => `charge-${n}`)
  const acknowledged = new Map()
  const bounce = (victim) => victim.kill().then(victim.restart)
  for (let round = 0; round < KILLS; round++) {
    const batch = keys.filter((_, n) => n % KILLS === round)
    const [trigger, afterMs] = [batch[Math.floor(random() * batch.length)], random() * 40]
    let bounced
    await inParallel(batch, async (key) => {
      if (key === trigger) bounced = sleep(afterMs).then(() => bounce(victims[(SEED + round) % victims.length]))
      const id = await charge(key)
      if (id) acknowledged.set(key, id)
    })
    await bounced
  }
  const replaysInRun = replays

  // Every key comes again after a last crash of the store, so that one it forgot would be charged twice.
  await bounce(victims[0])
  const replayed = new Map()
  await inParallel(keys, async (key) => replayed.set(key, await charge(key)))

  const ledger = await executions()
  const charged = new Map(ledger.map(({ key, id }) => [key, id]))
  const count = (map, isCounted) => [...map].filter(([key, id]) => isCounted(key, id)).length
  const result = {
    acknowledged: acknowledged.size,
    charged: charged.size,
    twice: ledger.length - charged.size,
    lost: count(acknowledged, (key, id) => charged.get(key) !== id),
    wrongReplays: count(replayed, (key, id) => id && charged.get(key) !== id),
    unknown: count(replayed, (_, id) => !id),
    replaysInRun,
  }
  if (process.env.CRASH_CHARGES)
    console.log(`${backend.name}, ${library ?? keptBy}, ${KILLS + 1} kills:`, JSON.stringify(result))
  return result
}

// The short run meets each store once and each keeper once: PostgreSQL has the transaction below.
const SHORT_RUN = { SQLite: ['gateway'], PostgreSQL: [], Redis: ['service'] }

for (const backend of durableBackends) {
  const keepers = process.env.CRASH_CHARGES ? ['service', 'gateway'] : SHORT_RUN[backend.name]
  test.skipIf(!backend.available).each(keepers)(
    `${backend.name}, keys kept by the %s: no charge happens twice, and none acknowledged is lost`,
    async (keptBy) => {
      const result = await crash(backend, keptBy)
      expect(result).toMatchObject({ twice: 0, lost: 0, wrongReplays: 0 })
      expect(result.acknowledged).toBeGreaterThan(CHARGES / 4)
    },
    TIMEOUT_MS,
  )
}

const [sqlite, postgres] = durableBackends

const ORMS = process.env.CRASH_CHARGES ? ['Knex', 'Kysely', 'Drizzle', 'Prisma'] : []

test.skipIf(!postgres.available).each([['pg', undefined], ...ORMS.map((name) => [name, name])])(
  'PostgreSQL in transaction mode, through %s: each charge happens exactly once',
  async (_, library) => {
    const exactlyOnce = { acknowledged: CHARGES, charged: CHARGES, twice: 0, lost: 0, wrongReplays: 0, unknown: 0 }
    expect(await crash(postgres, 'transaction', library)).toMatchObject(exactlyOnce)
  },
  TIMEOUT_MS,
)

test(
  'the same faults do charge twice when nobody keeps the keys',
  async () => {
    // The last pass repeats every charge once. Any more are the work of the faults.
    expect((await crash(sqlite, 'nobody')).twice).toBeGreaterThan(CHARGES)
  },
  TIMEOUT_MS,
)
