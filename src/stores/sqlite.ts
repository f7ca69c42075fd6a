import { checkOptions, TEXT } from '../base/check.ts'
import { TIMER_MS } from '../idempotency/options.ts'
import { checkFormat, FORMAT, type ReadyStore } from '../idempotency/store.ts'
import { localStore, type Row, type Rows } from './local.ts'
import { SWEEP_BATCH, type SweepOptions, sweeper, tableName } from './upkeep.ts'

/** The part of libsql, better-sqlite3 and node:sqlite that the store uses. */
export interface SqliteDatabase {
  exec(sql: string): unknown
  prepare(sql: string): {
    get(...values: (string | number)[]): unknown
    all(...values: (string | number)[]): unknown[]
    run(...values: (string | number)[]): { changes: number | bigint }
  }
}

export interface SqliteStoreOptions extends SweepOptions {
  /** Default `stormless_keys`. */
  table?: string
}

interface Table extends Rows {
  deleteExpired(now: number): number
}

interface Waiting {
  step(table: Table, now: number): unknown
  resolve(result: unknown): void
  reject(error: unknown): void
}

const LOCK_PATIENCE_MS = 5000

/**
 * Keeps keys in a SQLite file, which several processes on one machine may share. Give it a connection of its own: it
 * turns on WAL and full syncing, and waits for locks without blocking.
 *
 * @example
 * import Database from 'libsql'
 * const store = sqliteStore(new Database('keys.db'))
 */
export function sqliteStore(db: SqliteDatabase, options: SqliteStoreOptions = {}): ReadyStore {
  if (typeof db?.prepare !== 'function')
    throw new TypeError("sqliteStore needs an open database, such as libsql's new Database(path)")
  checkOptions(options, { table: TEXT, sweepMs: TIMER_MS })
  const name = tableName(options.table)
  let table: Table | undefined
  let waiting: Waiting[] = []

  // All the steps of one turn of the event loop share a transaction, and so one sync to disk.
  function commitWaiting(since: number) {
    const batch = waiting
    try {
      table ??= openTable(db, name)
      const opened = table
      const results = inTransaction(db, () => batch.map(({ step }) => step(opened, Date.now())))
      for (const [index, { resolve }] of batch.entries()) resolve(results[index])
    } catch (error) {
      if (/database is locked/.test(String(error)) && performance.now() - since < LOCK_PATIENCE_MS) {
        setTimeout(commitWaiting, 1, since)
        return
      }
      for (const { reject } of batch) reject(error)
    }
    waiting = []
  }

  const atomically = <T>(step: (table: Table, now: number) => T) =>
    new Promise<T>((resolve, reject) => {
      if (waiting.push({ step, resolve, reject }) === 1) setImmediate(commitWaiting, performance.now())
    })
  const keepSweeping = sweeper(() => atomically((table, now) => table.deleteExpired(now)), options.sweepMs)

  return localStore((step) => {
    keepSweeping()
    return atomically(step)
  })
}

function inTransaction<T>(db: SqliteDatabase, work: () => T): T {
  db.exec('BEGIN IMMEDIATE')
  try {
    const result = work()
    db.exec('COMMIT')
    return result
  } catch (error) {
    try {
      db.exec('ROLLBACK')
    } catch {
      // Some errors, such as a full disk, have rolled it back already.
    }
    throw error
  }
}

function openTable(db: SqliteDatabase, name: string): Table {
  db.exec('PRAGMA busy_timeout = 0; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL')
  inTransaction(db, () => {
    db.exec(`
      CREATE TABLE IF NOT EXISTS ${name}_format (version INTEGER NOT NULL);
      INSERT INTO ${name}_format SELECT ${FORMAT} WHERE NOT EXISTS (SELECT 1 FROM ${name}_format)`)
    const { version } = db.prepare(`SELECT version FROM ${name}_format`).get() as { version: number }
    checkFormat(Number(version), `The table ${name}`)
    db.exec(`
      CREATE TABLE IF NOT EXISTS ${name} (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, finished INTEGER NOT NULL, until INTEGER NOT NULL, value TEXT NOT NULL
      );
      CREATE INDEX IF NOT EXISTS ${name}_until ON ${name} (finished, until)`)
  })

  const select = db.prepare(`SELECT owner, value, finished, until FROM ${name} WHERE id = ?`)
  const upsert = db.prepare(`
    INSERT INTO ${name} (id, owner, value, finished, until) VALUES (?, ?, ?, ?, ?) ON CONFLICT (id)
    DO UPDATE SET owner = excluded.owner, value = excluded.value, finished = excluded.finished, until = excluded.until`)
  const remove = db.prepare(`DELETE FROM ${name} WHERE id = ?`)
  const lapsed = db.prepare(`SELECT id FROM ${name} WHERE finished = 0 AND until <= ?`)
  const sweep = db.prepare(`
    DELETE FROM ${name} WHERE rowid IN (SELECT rowid FROM ${name} WHERE finished = 1 AND until <= ? LIMIT ${SWEEP_BATCH})`)
  return {
    get(id) {
      const row = select.get(id) as Row | undefined
      if (!row) return undefined
      return { owner: row.owner, value: row.value, finished: Boolean(row.finished), until: Number(row.until) }
    },
    set: (id, row) => upsert.run(id, row.owner, row.value, Number(row.finished), row.until),
    delete: (id) => remove.run(id),
    lapsed: (now) => lapsed.all(now).map((row) => (row as { id: string }).id),
    deleteExpired: (now) => Number(sweep.run(now).changes),
  }
}
