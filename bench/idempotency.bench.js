// Requests a second through a node:http service with idempotency keys, on each store, beside @node-idempotency/core.
//
// Each contender has a process and a new store of its own. This process keeps 64 keyed POSTs in flight over loopback,
// each with a small JSON body that the service parses and echoes. "First" requests all have new keys; "replay" cycles
// through 1,000 finished ones. The store is filled to the size given before each pair of runs, and the runs add to it.
// Both kinds of request are warmed up first, and each figure is the median of five runs.
// The peer is a core without middleware: the service hands it the response as a value, where stormless captures the
// status, headers and bytes. It runs as it ships, on its own copy of node-redis 4, and has no leases or scopes.
// Every store syncs to disk before it answers: Redis with appendfsync always, for the peer too. Client, service and
// store share the machine's cores. STORES=redis,redis-peer runs only those.
import { fork } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { join } from 'node:path'
import { Pool } from 'undici'
import { median, printTable } from './support/measure.js'
import { source } from './support/processes.js'

const { startPostgres } = await source('test/support/postgres.ts')
const { durableBackends } = await source('test/support/stores.ts')
const [sqlite, postgres, redis] = durableBackends
const syncedPostgres = { ...postgres, start: () => startPostgres({ fsync: true }) }
const nothing = { available: true, start: () => ({ url: '', stop() {} }) }

const CONTENDERS = {
  none: ['no keys', nothing],
  memory: ['stormless, memory', nothing],
  'memory-peer': ['@node-idempotency/core, memory', nothing],
  redis: ['stormless, Redis', redis],
  'redis-peer': ['@node-idempotency/core, Redis', redis],
  sqlite: ['stormless, SQLite', sqlite],
  postgres: ['stormless, PostgreSQL', syncedPostgres],
  transaction: ['stormless, PostgreSQL transaction', syncedPostgres],
}
const IN_FLIGHT = 64
const RUN_MS = 250
const RUNS = 5
const body = JSON.stringify({ amount: 500, currency: 'eur', customer: 'cus_1234567890', description: 'One order' })

/** Sends the keys that `nextKey` gives until it has none, and returns how many. */
async function send(pool, nextKey) {
  let answered = 0
  async function client() {
    for (let key = nextKey(); key; key = nextKey()) {
      const headers = { 'content-type': 'application/json', 'idempotency-key': key }
      const response = await pool.request({ method: 'POST', path: '/charges', headers, body })
      const text = await response.body.text()
      if (response.statusCode !== 201 || text !== body) throw new Error(`Got ${response.statusCode} ${text}`)
      answered++
    }
  }
  await Promise.all(Array.from({ length: IN_FLIGHT }, client))
  return answered
}

/** The service answers each message with the microseconds of CPU that it has used. */
async function tell(server, message) {
  server.send(message)
  return (await once(server, 'message'))[0]
}

async function time(server, pool, nextKey) {
  const cpuBefore = await tell(server, 'cpu')
  const rates = []
  let total = 0
  while (rates.length < RUNS) {
    const startedAt = performance.now()
    const answered = await send(pool, () => performance.now() < startedAt + RUN_MS && nextKey())
    rates.push(Math.round((answered * 1000) / (performance.now() - startedAt)))
    total += answered
  }
  const cpu = ((await tell(server, 'cpu')) - cpuBefore) / total
  return `${median(rates).toLocaleString('en')} (${Math.round(cpu)} µs)`
}

async function measure(name, backend) {
  const store = await backend.start()
  const server = fork(join(import.meta.dirname, 'support/keys-server.js'), [name, store.url], {
    execArgv: ['--expose-gc'],
  })
  server.on('exit', (status) => status && process.exit(status))
  const [port] = await once(server, 'message')
  const pool = new Pool(`http://127.0.0.1:${port}`, { connections: IN_FLIGHT })
  try {
    const finished = Array.from({ length: 1000 }, () => randomUUID())
    let next = 0
    const replay = () => time(server, pool, () => finished[next++ % finished.length])
    const first = () => time(server, pool, randomUUID)
    await first()
    await tell(server, 'empty')
    await send(pool, () => finished[next++])
    await replay()
    const small = { 'replay, 1,000': await replay(), 'first, 1,000': await first() }
    await tell(server, 1_000_000)
    await replay()
    return { ...small, 'replay, 1,000,000': await replay(), 'first, 1,000,000': await first() }
  } finally {
    await pool.destroy()
    server.kill()
    await once(server, 'exit')
    await store.stop()
  }
}

const rows = []
for (const name of process.env.STORES?.split(',') ?? Object.keys(CONTENDERS)) {
  const [contender, backend] = CONTENDERS[name]
  if (backend.available) rows.push({ contender, ...(await measure(name, backend)) })
}
printTable("Requests a second (and the service's CPU for each), by kind of request and records in the store", rows)
