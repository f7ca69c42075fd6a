import { checkOptions, TEXT } from '../base/check.ts'
import { TIMER_MS } from '../idempotency/options.ts'
import {
  type Claim,
  checkFormat,
  type KeyRecord,
  type ReadyStore,
  type SqlClient,
  type SqlResult,
  type Transaction,
} from '../idempotency/store.ts'
import { statements } from './postgres-sql.ts'
import { type SweepOptions, sweeper, tableName, untilDone } from './upkeep.ts'

interface PooledClient extends SqlClient {
  release(destroy?: boolean): void
  on(event: 'error', listener: () => void): unknown
  off(event: 'error', listener: () => void): unknown
}

/** The part of a `pg.Pool` that the store uses. */
export interface PostgresPool extends SqlClient {
  connect(): Promise<PooledClient>
  options?: { max?: number | undefined }
}

export interface PostgresStoreOptions extends SweepOptions {
  /** Default `stormless_keys`, in the connection's current schema. Made on first use. */
  table?: string
}

interface Borrowed {
  connection: PooledClient
  /** Lets the next transaction have a connection. */
  passOn(): void
}

type Statements = ReturnType<typeof statements>

const UNDEFINED_TABLE = '42P01'
const IN_FAILED_TRANSACTION = '25P02'
const codeOf = (error: unknown) => (error as { code?: string } | undefined)?.code
const ignore = () => {}

/**
 * Keeps keys in PostgreSQL 11 or later. The only store that offers `transaction: true`.
 *
 * @example
 * const store = postgresStore(new pg.Pool({ connectionString }))
 */
export function postgresStore(pool: PostgresPool, options: PostgresStoreOptions = {}): ReadyStore {
  if (typeof pool?.query !== 'function') throw new TypeError('postgresStore needs a pg.Pool')
  // Only a client has this method.
  if ('setTypeParser' in pool) {
    throw new TypeError('postgresStore needs a pg.Pool. On a single client, any ROLLBACK could take a record with it')
  }
  checkOptions(options, { table: TEXT, sweepMs: TIMER_MS })
  const table = tableName(options.table)
  const sql = statements(table)

  // Reading comes first, so a role that may not create tables can use ones made for it.
  const prepare = untilDone(async () => {
    const { rows } = await pool.query(sql.format).catch(async (error) => {
      if (codeOf(error) !== UNDEFINED_TABLE) throw error
      await pool.query(sql.create)
      return pool.query(sql.format)
    })
    checkFormat(rows[0]?.version, `The table ${table}`)
  })
  const keepSweeping = sweeper(async () => (await pool.query(sql.sweep)).rowCount ?? 0, options.sweepMs)
  const ready = () => prepare().then(keepSweeping)
  const db: SqlClient = { query: (statement, values) => ready().then(() => pool.query(statement, values)) }
  const connect = leavingOneFree(pool)

  return {
    ready,
    claim: (id, claim) => claimOn(db, sql, id, claim),
    renew: (...values) => db.query(sql.renew, values).then(changedOne),
    finish: (...values) => db.query(sql.finish, values).then(changedOne),
    release: (...values) => db.query(sql.release, values).then(ignore),
    read: async (id) => (await db.query<KeyRecord>(sql.read, [id])).rows[0],
    unknown: async () => (await db.query<{ id: string }>(sql.unknown)).rows.map((row) => row.id),
    begin: (leaseMs) => ready().then(async () => begin(await connect(), sql, leaseMs)),
  }
}

/** If transactions took every connection, handlers that also query the pool would wait for each other for ever. */
function leavingOneFree(pool: PostgresPool): () => Promise<Borrowed> {
  let free = Math.max(1, (pool.options?.max ?? Infinity) - 1)
  const waiting: (() => void)[] = []
  const passOn = () => (waiting.length > 0 ? waiting.shift()?.() : free++)

  return async () => {
    if (free > 0) free--
    else await new Promise<void>((resume) => waiting.push(resume))
    try {
      return { connection: await pool.connect(), passOn }
    } catch (error) {
      passOn()
      throw error
    }
  }
}

const changedOne = (result: SqlResult<unknown>) => result.rowCount === 1

async function claimOn(db: SqlClient, sql: Statements, id: string, { owner, value, leaseMs, replacing = '' }: Claim) {
  return (await db.query<KeyRecord>(sql.claim, [id, owner, value, leaseMs, replacing])).rows[0]
}

async function begin({ connection, passOn }: Borrowed, sql: Statements, leaseMs: number): Promise<Transaction> {
  let open = true
  // A checked-out connection that breaks emits an error, which would end the process. Its queries fail as well.
  connection.on('error', ignore)

  const client: SqlClient = {
    query(...args) {
      // By now the connection may be in another request's transaction.
      if (!open) return Promise.reject(new Error("This key's transaction has ended. Finish all queries, then answer."))
      return connection.query(...args)
    },
  }

  async function end(statement: 'COMMIT' | 'ROLLBACK'): Promise<boolean> {
    let broken = true
    try {
      const { command } = await connection.query(statement)
      broken = false
      // COMMIT of a failed transaction does not throw: it answers ROLLBACK.
      return command === 'COMMIT'
    } finally {
      connection.release(broken)
      passOn()
      if (!broken) connection.off('error', ignore)
    }
  }

  async function rollback() {
    if (!open) return
    open = false
    await end('ROLLBACK').catch(ignore)
  }

  try {
    // A machine that vanishes closes no socket, and would hold its keys until TCP gave up.
    await connection.query(`BEGIN; SET LOCAL idle_in_transaction_session_timeout = ${Math.ceil(leaseMs)}`)
  } catch (error) {
    await rollback()
    throw error
  }

  return {
    client,
    rollback,
    claim: (id, claim) => claimOn(client, sql, id, claim),
    keepAlive: () => client.query('SELECT').then(ignore),
    async commit(...values) {
      if (!open) return false
      open = false
      let finished = false
      try {
        finished = changedOne(await connection.query(sql.finish, values))
      } catch (error) {
        if (codeOf(error) !== IN_FAILED_TRANSACTION) {
          await end('ROLLBACK').catch(ignore)
          throw error
        }
      }
      return end(finished ? 'COMMIT' : 'ROLLBACK')
    },
  }
}
