import { type Database, type Isolation, type Query, watched } from '../port.ts'
import { inSavepoint } from '../savepoint.ts'

interface Executor {
  adapter: { supportsTransactionalDdl: boolean; supportsReturning: boolean }
  executeQuery(...args: unknown[]): Promise<{ rows: unknown[] }>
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

function queryOn(kysely: KyselyLike): Query {
  // A plugin may rename columns, or parse a value that looks like JSON.
  const executor = kysely.withoutPlugins().getExecutor()
  return async <Row>(sql: string, parameters: string[] = []) => {
    const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] }
    return (await executor.executeQuery({ sql, parameters, query, queryId: { queryId: 'stormless' } })).rows as Row[]
  }
}

export function onKysely(kysely: KyselyLike): Database {
  return {
    poolSize: undefined,
    query: queryOn(kysely),
    transact({ isolation, onFailure, work }) {
      const builder = kysely.transaction()
      return (isolation ? builder.setIsolationLevel(isolation) : builder).execute((tx) => {
        const query = queryOn(tx)
        // Each transaction has an executor of its own, and no hook is told of errors.
        const executor = tx.getExecutor()
        const { executeQuery } = executor
        executor.executeQuery = (...args) => watched(executeQuery.apply(executor, args), onFailure)
        // Kysely itself refuses to nest. A savepoint keeps the level of the transaction around it.
        const nested: KyselyBuilder = {
          setIsolationLevel: () => nested,
          execute: (inner) => inSavepoint(query, () => inner(tx)),
        }
        tx.transaction = () => nested
        return work(tx, query)
      })
    },
  }
}
