// A gRPC server, which runs each call as a Drizzle transaction on PostgreSQL.
import { callbackify } from 'node:util'
import * as grpc from '@grpc/grpc-js'
import { loadSync } from '@grpc/proto-loader'
import { eq, sql } from 'drizzle-orm'
import { drizzle } from 'drizzle-orm/node-postgres'
import { integer, pgTable, text } from 'drizzle-orm/pg-core'
import pg from 'pg'
import { guardInterceptor } from 'stormless/grpc'
import { transaction } from 'stormless/sql'
import { postgresStore, runOnce } from 'stormless/stores'
import { calls, limit, onArrival, resetConnections, watched } from '../probe.js'
import { LEDGER_PROTO, POLICY } from './shared.js'

const { DATABASE_URL, LEDGER_PORT } = process.env
const { Ledger } = grpc.loadPackageDefinition(loadSync(LEDGER_PROTO, { defaults: true })).soak
const ignore = () => {}
const db = drizzle(new pg.Pool({ connectionString: DATABASE_URL, max: 12 }).on('error', ignore))
const store = postgresStore(db)
const reservations = pgTable('reservations', { name: text(), fault: text() })
const shelves = pgTable('shelves', { id: integer(), taken: integer() })
const isolation = 'repeatable read'

async function count(tx, { state }) {
  if (state === 'slow') await tx.execute(sql`SELECT pg_sleep(3)`)
  await tx.select().from(shelves)
}

async function reserve(tx, { order, state, drop }) {
  // The probe sees this fault on its way to the database, and breaks the connection once the COMMIT has left.
  await tx.insert(reservations).values({ name: order, fault: drop === 'postgres' ? 'cut-commit' : null })
  if (state === 'slow') await tx.execute(sql`SELECT pg_sleep(3)`)
  // There are few shelves, so that transactions lose races.
  await tx
    .update(shelves)
    .set({ taken: sql`taken + 1` })
    .where(eq(shelves.id, Math.abs(order) % 4))
}

/** The caller's deadline holds until the commit, which is a write. */
function transact(call, work) {
  const { order } = call.request
  calls.begin(call, 'transaction before its commit', order, limit(call.getDeadline() - Date.now()))
  const run = (tx) => work(tx, call.request).then(() => calls.end(call))
  const done = transaction(db, run, { isolation, deadlineMs: POLICY.deadlineMs, attempts: POLICY.attempts })
  return watched('transaction', order, limit(), done).finally(() => calls.end(call))
}

/** Keyed work is freed from every deadline, but must still end. */
function transactOnce(call, work, key) {
  const options = { store, scope: 'orders', key, transaction: true, isolation, onError: ignore }
  const done = runOnce(options, (handle) => work(handle.transaction, call.request))
  return watched('keyed transaction', key, Infinity, done)
}

async function handle(call, work, isWrite) {
  const { order, state, drop } = call.request
  const { 'idempotency-key': key, 'request-attempt': isRetry } = call.metadata.getMap()
  onArrival(call, order, isWrite && !key)
  if (drop === 'ledger' && !isRetry) setTimeout(resetConnections, 2)
  await (key ? transactOnce(call, work, key) : transact(call, work))
  // After the commit, where a repeat does harm.
  if (state === 'down' || (state === 'flaky' && !isRetry)) throw new Error('Unavailable')
  return { order }
}

const handler = (work, isWrite) =>
  callbackify((call) =>
    handle(call, work, isWrite).catch(({ message }) => Promise.reject({ code: grpc.status.UNAVAILABLE, message })),
  )

const server = new grpc.Server({ interceptors: [guardInterceptor({ concurrency: 10 })] })
server.addService(Ledger.service, { Count: handler(count, false), Reserve: handler(reserve, true) })
server.bindAsync(`127.0.0.1:${LEDGER_PORT}`, grpc.ServerCredentials.createInsecure(), (error) => {
  if (error) throw error
})
