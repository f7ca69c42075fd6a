import { TransactionEnded } from '../errors.ts'
import { type Database, type Query, type TransactionPlan, watched } from '../port.ts'
import { borrow, isPgPool } from './pg.ts'

interface Prepared {
  execute(...args: unknown[]): Promise<unknown>
}

interface DrizzleSession {
  prepareQuery(query: { sql: string }, ...rest: unknown[]): Prepared
  transaction(work: (tx: DrizzleLike) => Promise<void>, options: object | undefined): Promise<unknown>
}

interface DrizzleLike {
  $client: { options?: { max?: number } }
  dialect: { escapeParam(index: number): string }
  session: DrizzleSession
  execute(query: object): PromiseLike<unknown[] | { rows: unknown[] }>
}

export function isDrizzle(db: object): db is DrizzleLike {
  // A transaction has no `$client`.
  const { $client, dialect } = db as Partial<DrizzleLike>
  return !!$client && dialect?.escapeParam(0) === '$1' && (isPgPool($client) || 'reserve' in $client)
}

const queryOn =
  (drizzle: DrizzleLike): Query =>
  async <Row>(sql: string, params: string[] = []) => {
    try {
      const result = await drizzle.execute({ getSQL: () => ({ toQuery: () => ({ sql, params }) }) })
      return ('rows' in result ? result.rows : result) as Row[]
    } catch (error) {
      // Drizzle's wrapper quotes the parameters, which would put recorded responses in a log.
      throw (error as Error).cause ?? error
    }
  }

/** Drizzle on a pool of pg's, or on postgres.js. */
export function onDrizzle(drizzle: DrizzleLike): Database {
  const { $client, session } = drizzle
  return {
    poolSize: $client.options?.max,
    query: queryOn(drizzle),
    transact({ isolation, onFailure, work }) {
      const runOn = (outer: DrizzleSession) =>
        outer.transaction(
          (tx) => work(tx, queryOn(tx)).finally(supervise(tx.session, onFailure)),
          isolation && { isolationLevel: isolation },
        )
      if (!isPgPool($client)) return runOn(session)
      // Left to itself, Drizzle never gives back a connection whose BEGIN fails, and lets a broken one end the process.
      return borrow($client, onFailure, (client) => runOn(Object.assign(Object.create(session), { client })))
    },
  }
}

/** Watches one transaction's statements. Returns a function that refuses later ones, which Drizzle would still send. */
function supervise(session: DrizzleSession, onFailure: TransactionPlan['onFailure']): () => void {
  const { prepareQuery } = session
  let open = true
  session.prepareQuery = (query, ...rest) => {
    const prepared = prepareQuery.call(session, query, ...rest)
    const { execute } = prepared
    prepared.execute = (...args) =>
      open || /^(commit|rollback)$/.test(query.sql)
        ? watched(execute.apply(prepared, args), onFailure)
        : Promise.reject(new TransactionEnded())
    return prepared
  }
  return () => {
    open = false
  }
}
