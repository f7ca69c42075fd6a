// Must compile: each library's own transaction type reaches the work.
import type { NodePgDatabase } from 'drizzle-orm/node-postgres'
import { pgTable, text } from 'drizzle-orm/pg-core'
import type { Knex } from 'knex'
import type { Transaction as InKysely, Kysely } from 'kysely'
import type pg from 'pg'
import { expectTypeOf } from 'vitest'
import { transaction } from '../../src/sql.ts'
import { postgresStore, runOnce, type Store } from '../../src/stores.ts'
import type { PrismaClient } from '../fixtures/prisma/generated/client.ts'

type Tables = { charges: { name: string } }
const charges = pgTable('charges', { name: text().notNull() })
declare const pool: pg.Pool
declare const knex: Knex
declare const kysely: Kysely<Tables>
declare const drizzle: NodePgDatabase<{ charges: typeof charges }>
declare const prisma: PrismaClient
type Names = Promise<{ name: string }[]>

expectTypeOf(
  transaction(pool, async (tx) => (await tx.query<{ name: string }>({ text: 'SELECT' })).rows),
).toEqualTypeOf<Names>()
transaction(knex, (tx) => expectTypeOf(tx).toEqualTypeOf<Knex.Transaction>())
transaction(kysely, (tx) => expectTypeOf(tx).toEqualTypeOf<InKysely<Tables>>())
expectTypeOf(transaction(drizzle, (tx) => tx.query.charges.findMany())).toEqualTypeOf<Names>()
expectTypeOf(transaction(prisma, (tx) => tx.charges.findMany())).toEqualTypeOf<Names>()
expectTypeOf(transaction(prisma.$extends({}), (tx) => tx.charges.findMany())).toEqualTypeOf<Names>()
expectTypeOf(transaction(prisma, (tx) => transaction(tx, (inner) => inner.charges.findMany()))).toEqualTypeOf<Names>()
// @ts-expect-error The level is checked.
transaction(pool, () => {}, { isolation: 'Serializable' })

const job = { scope: 'jobs', key: 'k', transaction: true } as const
expectTypeOf(
  runOnce({ ...job, store: postgresStore(prisma) }, (key) => key.transaction.charges.findMany()),
).toEqualTypeOf<Names>()

// A request's key, and that of a store whose library is not known, have the registered type.
declare global {
  namespace Stormless {
    interface Register {
      db: typeof kysely
    }
  }
}
declare const req: import('node:http').IncomingMessage
declare const store: Store
expectTypeOf(req.idempotency?.transaction).toEqualTypeOf<InKysely<Tables> | undefined>()
runOnce({ ...job, store }, (key) => expectTypeOf(key.transaction).toEqualTypeOf<InKysely<Tables>>())
