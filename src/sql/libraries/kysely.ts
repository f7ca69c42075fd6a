import { TransactionEnded } from '../errors.ts'
import { type Database, type Isolation, type Query, type TransactionPlan, watched } from '../port.ts'
import { inSavepoint } from '../savepoint.ts'

interface Executor {
  adapter: { supportsTransactionalDdl: boolean; supportsReturning: boolean }
  executeQuery(...args: unknown[]): Promise<{ rows: unknown[] }>
  provideConnection(use: () => Promise<void>): Promise<void>
}

interface KyselyLike {
  isTransaction: boolean
  getExecutor(): Executor
  withoutPlugins(): KyselyLike
  transaction(): KyselyBuilder
}

interface KyselyBuilder {
  setIsolationLevel(level: Isolation): KyselyBuilder
  execute(work: (tx: KyselyLike) => Promise<unknown>): Promise<unknown>
}

export function isKysely(db: object): db is KyselyLike {
  if (!('getExecutor' in db) || (db as KyselyLike).isTransaction) return false
  // A dialect has no name, but only PostgreSQL's has both of these.
  const { supportsTransactionalDdl, supportsReturning } = (db as KyselyLike).getExecutor().adapter
  return supportsTransactionalDdl && supportsReturning
}

// A plugin may rename columns, or parse a value that looks like JSON.
const plainExecutor = (kysely: KyselyLike) => kysely.withoutPlugins().getExecutor()

function queryOn(executor: Executor): Query {
  return async <Row>(sql: string, parameters: string[] = []) => {
    const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] }
    return (await executor.executeQuery({ sql, parameters, query, queryId: { queryId: 'stormless' } })).rows as Row[]
  }
}

export function onKysely(kysely: KyselyLike): Database {
  return {
    poolSize: undefined,
    query: queryOn(plainExecutor(kysely)),
    transact({ isolation, onFailure, work }) {
      const builder = kysely.transaction()
      return (isolation ? builder.setIsolationLevel(isolation) : builder).execute((tx) => {
        const plain = plainExecutor(tx)
        const query = queryOn(plain)
        const closers = [tx.getExecutor(), plain].map((executor) => supervise(executor, onFailure))
        // Kysely itself refuses to nest. A savepoint keeps the level of the transaction around it.
        const nested: KyselyBuilder = {
          setIsolationLevel: () => nested,
          execute: (inner) => inSavepoint(query, () => inner(tx)),
        }
        tx.transaction = () => nested
        return work(tx, query).finally(() => Promise.allSettled(closers.map((close) => close())))
      })
    },
  }
}

/**
 * Watches one transaction's executor, since no hook is told of errors. Returns a function that refuses later statements
 * and waits for those in line. Older versions of Kysely would send both after the ROLLBACK, where they commit.
 */
function supervise(executor: Executor, onFailure: TransactionPlan['onFailure']): () => Promise<void> {
  const { executeQuery } = executor
  let open = true
  executor.executeQuery = (...args) =>
    open ? watched(executeQuery.apply(executor, args), onFailure) : Promise.reject(new TransactionEnded())
  return async () => {
    open = false
    await executor.provideConnection(async () => {})
  }
}
