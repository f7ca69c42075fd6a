import { TransactionEnded, wasRefused } from '../errors.ts'
import type { Database, Query, TransactionPlan } from '../port.ts'
import { RELEASE, ROLLBACK_TO, SAVEPOINT } from '../savepoint.ts'

export interface SqlResult<Row> {
  rows: Row[]
  rowCount: number | null
  command: string
}

/** `query` as in the pg package. */
export interface SqlClient {
  query<Row = Record<string, unknown>>(text: string, values?: unknown[]): Promise<SqlResult<Row>>
}

interface PooledClient extends SqlClient {
  release(destroy?: boolean): void
  on(event: 'error', listener: (error: unknown) => void): this
  off(event: 'error', listener: (error: unknown) => void): unknown
}

export interface PgPool extends SqlClient {
  connect(callback: (error: unknown, client: PooledClient | undefined) => void): void
  options?: { max?: number | undefined }
}

/** A single client has both methods too, but no count of connections. */
export const isPgPool = (db: object): db is PgPool => 'query' in db && 'connect' in db && 'totalCount' in db

const queryOn =
  (client: SqlClient): Query =>
  async <Row>(text: string, values?: string[]) =>
    (await client.query<Row>(text, values)).rows

export function onPg(pool: PgPool): Database {
  return {
    poolSize: pool.options?.max,
    query: queryOn(pool),
    transact: ({ isolation, onFailure, work }) =>
      borrow(pool, onFailure, async (connection) => {
        const { client, close } = confine(connection)
        await connection.query(isolation ? `BEGIN ISOLATION LEVEL ${isolation}` : 'BEGIN')
        try {
          await work(client, queryOn(client)).finally(close)
        } catch (error) {
          await connection.query('ROLLBACK')
          throw error
        }
        await connection.query('COMMIT')
      }),
  }
}

/** Lends a connection for one transaction. It goes back to the pool only if the server answered its last statement. */
export async function borrow<T>(
  pool: PgPool,
  onFailure: TransactionPlan['onFailure'],
  use: (connection: SqlClient) => Promise<T>,
): Promise<T> {
  let sound = true
  const onSuccess = () => {
    sound = true
  }
  const onError = (error: unknown) => {
    sound = wasRefused(error)
    onFailure(error)
  }
  // A connection that breaks while it is lent emits an error, which would end the process. That can come in the same
  // packet as its readiness, so a promise would hand it over too late.
  const connection = await new Promise<PooledClient>((lent, failed) =>
    pool.connect((error, client) => (client ? lent(client.on('error', onError)) : failed(error))),
  )
  const query: SqlClient['query'] = <Row>(...args: Parameters<SqlClient['query']>) => {
    const result = connection.query<Row>(...args)
    // A cursor or a callback gives no promise.
    if (result instanceof Promise) result.then(onSuccess, onError)
    return result
  }
  try {
    return await use({ query })
  } finally {
    connection.release(!sound)
    if (sound) connection.off('error', onError)
  }
}

const BEGINS = /^\s*(begin|start\s+transaction)\b[\w\s,]*;?\s*$/i
const ENDS = /^\s*(?:(commit|end)|rollback|abort)(\s+(work|transaction))?\s*;?\s*$/i

/** A client that stays inside one transaction: a BEGIN sent through it, as by a library built on it, is a savepoint. */
function confine(connection: SqlClient) {
  let open = true
  let depth = 0
  const close = () => {
    open = false
  }

  function query(...args: Parameters<SqlClient['query']>) {
    // By now the connection may be in somebody else's transaction.
    if (!open) return Promise.reject(new TransactionEnded())
    const text: string = Object(args[0]).text ?? args[0]
    if (BEGINS.test(text)) {
      depth++
      return connection.query(SAVEPOINT)
    }
    const ending = ENDS.exec(text)
    if (!ending) return connection.query(...args)
    const commits = !!ending[1]
    if (depth > 0) {
      depth--
      return connection.query(commits ? RELEASE : `${ROLLBACK_TO}; ${RELEASE}`)
    }
    if (commits)
      return Promise.reject(new Error('Do not send COMMIT. This transaction commits when its work succeeds.'))
    close()
    return connection.query(...args)
  }
  return { client: { query } as SqlClient, close }
}
