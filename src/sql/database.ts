import { isDrizzle, onDrizzle } from './libraries/drizzle.ts'
import { isKnex, onKnex } from './libraries/knex.ts'
import { isKysely, onKysely } from './libraries/kysely.ts'
import { isPgPool, onPg } from './libraries/pg.ts'
import { isPrisma, onPrisma } from './libraries/prisma.ts'
import type { Database } from './port.ts'

/** A pg.Pool, or an instance of Knex, Kysely, Drizzle or PrismaClient. */
export type SqlLibrary = { $transaction: unknown } | { transaction: unknown } | { query: unknown }

/** The transaction object that a library hands to its own callbacks. For a pg.Pool, an object with `query`. */
export type TransactionOf<Db> = Db extends { $transaction(work: (tx: infer Tx) => never): unknown }
  ? Tx
  : Db extends { getExecutor: unknown; transaction(): { execute(work: (tx: infer Tx) => never): unknown } }
    ? Tx
    : Db extends { transaction(work: (tx: infer Tx) => never): unknown }
      ? Tx
      : Pick<Db, 'query' & keyof Db>

/** Libraries are told apart by their shape, so that none has to be installed. `caller` names the function in errors. */
export function databaseOf(caller: string, given: unknown): Database {
  const db: object = Object(given)
  if (isPrisma(db)) return onPrisma(db)
  if (isKysely(db)) return onKysely(db)
  if (isKnex(db)) return onKnex(db)
  if (isDrizzle(db)) return onDrizzle(db)
  if (isPgPool(db)) return onPg(db)
  throw new TypeError(
    `${caller} needs a pg.Pool, or Knex, Kysely, Drizzle or Prisma on a pool of PostgreSQL connections. ` +
      "On a single client, or in a transaction that is already open, any ROLLBACK could take other work's writes with it",
  )
}
