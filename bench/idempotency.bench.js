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
import { randomUUID } from 'node:crypto'
import { nothing, postgres, redis, sqlite, startContender } from './support/keys-client.js'
import { median, printTable } from './support/measure.js'

const CONTENDERS = {
  none: ['no keys', nothing],
  memory: ['stormless, memory', nothing],
  'memory-peer': ['@node-idempotency/core, memory', nothing],
  redis: ['stormless, Redis', redis],
  'redis-peer': ['@node-idempotency/core, Redis', redis],
  sqlite: ['stormless, SQLite', sqlite],
  postgres: ['stormless, PostgreSQL', postgres],
  transaction: ['stormless, PostgreSQL transaction', postgres],
}
const IN_FLIGHT = 64
const RUN_MS = 250
const RUNS = 5

async function time(contender, nextKey) {
  const cpuBefore = await contender.tell('cpu')
  const runs = []
  while (runs.length < RUNS) runs.push(await contender.run(nextKey, IN_FLIGHT, RUN_MS))
  const cpu = ((await contender.tell('cpu')) - cpuBefore) / runs.reduce((total, run) => total + run.answered, 0)
  return `${Math.round(median(runs.map((run) => run.rate))).toLocaleString('en')} (${Math.round(cpu)} µs)`
}

async function measure(name, backend) {
  const contender = await startContender(name, backend)
  try {
    const finished = Array.from({ length: 1000 }, () => randomUUID())
    let next = 0
    const replay = () => time(contender, () => finished[next++ % finished.length])
    const first = () => time(contender, randomUUID)
    await first()
    await contender.tell('empty')
    await contender.send(() => finished[next++], IN_FLIGHT)
    await replay()
    const small = { 'replay, 1,000': await replay(), 'first, 1,000': await first() }
    await contender.tell(1_000_000)
    await replay()
    return { ...small, 'replay, 1,000,000': await replay(), 'first, 1,000,000': await first() }
  } finally {
    await contender.stop()
  }
}

const rows = []
for (const name of process.env.STORES?.split(',') ?? Object.keys(CONTENDERS)) {
  const [contender, backend] = CONTENDERS[name]
  if (backend.available) rows.push({ contender, ...(await measure(name, backend)) })
}
printTable("Requests a second (and the service's CPU for each), by kind of request and records in the store", rows)
