import { FORMAT } from '../idempotency/store.ts'
import { SWEEP_BATCH } from './upkeep.ts'

// `now()` would be the start of the handler's transaction.
const NOW = 'statement_timestamp()'
const after = (ms: string) => `${NOW} + ${ms}::text::float8 * interval '1 millisecond'`
const RECORD = `CASE WHEN finished THEN 'finished' WHEN until > ${NOW} THEN 'running' ELSE 'unknown' END AS state,
  owner, value`
const EXPIRED = `(held.finished AND held.until <= ${NOW})`
const replaceable = (owner: string) => `(held.until <= ${NOW} AND (held.finished OR held.owner = ${owner}))`
const OVERWRITE = `ON CONFLICT (id) DO UPDATE
  SET owner = excluded.owner, value = excluded.value, finished = excluded.finished, until = excluded.until`

const listOf = (count: number, item: (index: number) => string) =>
  Array.from({ length: count }, (_, n) => item(n)).join()

/** A table `asked` of `count` rows, whose cells are the parameters in order. */
function asked(count: number, ...columns: string[]): string {
  const row = (n: number) => `(${listOf(columns.length, (column) => `$${n * columns.length + column + 1}::text`)})`
  return `(VALUES ${listOf(count, row)}) AS asked (${columns.join()})`
}

/**
 * No statement is named and no lock outlives its transaction, so all of this works through PgBouncer. Those that take a
 * count serve that many keys at once.
 */
export function statements(table: string) {
  // This lock turns a duplicate away at once. Without it, each would wait on the row of an open transaction, holding a
  // connection.
  const lock = (id: string) => `hashtextextended('${table}' || ${id}, 0)`
  const insert = `INSERT INTO ${table} AS held (id, owner, value, finished, until)`
  const theirs = 'held.id = asked.id AND held.owner = asked.owner'
  return {
    format: `SELECT version FROM ${table}_format`,
    // Without the lock, processes that start together collide in the catalogue despite IF NOT EXISTS.
    create: `DO 'BEGIN
      PERFORM pg_advisory_xact_lock(${lock("''").replaceAll("'", "''")});
      CREATE TABLE IF NOT EXISTS ${table} (
        id text COLLATE "C" PRIMARY KEY, owner text NOT NULL, finished boolean NOT NULL, until timestamptz NOT NULL,
        value text NOT NULL
      );
      CREATE INDEX IF NOT EXISTS ${table}_until ON ${table} (finished, until);
      CREATE TABLE IF NOT EXISTS ${table}_format (version integer PRIMARY KEY);
      INSERT INTO ${table}_format VALUES (${FORMAT}) ON CONFLICT DO NOTHING;
    END'`,

    /** A replay takes no lock and writes nothing. The last parameter is JSON, from id to the owner to replace. */
    claim(count: number) {
      const mayReplace = replaceable(`coalesce($${count * 4 + 1}::text::json ->> held.id, '')`)
      return `
        WITH found AS (
          SELECT id, ${RECORD} FROM ${table} held WHERE id IN (${listOf(count, (n) => `$${n * 4 + 1}`)}) AND NOT ${mayReplace}
        ), claimed AS (
          ${insert} SELECT id, owner, value, false, ${after('ms')} FROM ${asked(count, 'id', 'owner', 'value', 'ms')}
          WHERE CASE WHEN id IN (SELECT id FROM found) THEN false ELSE pg_try_advisory_xact_lock(${lock('id')}) END
          ${OVERWRITE} WHERE ${mayReplace}
          RETURNING id, 'running'::text, owner, value
        )
        SELECT * FROM found UNION ALL SELECT * FROM claimed`
    },
    renew: (count: number) => `
      UPDATE ${table} held SET until = ${after('ms')} FROM ${asked(count, 'id', 'owner', 'ms')}
      WHERE ${theirs} AND NOT finished RETURNING held.id, held.owner`,
    finish: (count: number) => `
      UPDATE ${table} held SET finished = true, value = CASE WHEN finished THEN held.value ELSE asked.value END,
        until = CASE WHEN finished THEN until ELSE ${after('ms')} END
      FROM ${asked(count, 'id', 'owner', 'value', 'ms')} WHERE ${theirs} RETURNING held.id, held.owner`,
    release: (count: number) => `
      DELETE FROM ${table} held USING ${asked(count, 'id', 'owner')} WHERE ${theirs} AND NOT finished`,

    // These two never read the table for a key that is new. Under SERIALIZABLE a read locks a whole page of keys, and
    // requests with nothing else in common would conflict. The timeout is for a machine that vanishes: it closes no
    // socket, and would hold its keys until TCP gave up.
    claimInTransaction: `
      WITH claimed AS (
        ${insert} SELECT $1::text, $2::text, $3::text, false, ${after('$4')} WHERE pg_try_advisory_xact_lock(${lock('$1')})
        ${OVERWRITE} WHERE ${replaceable('$5::text')}
        RETURNING 'running'::text AS state, owner, value, txid_current()::text AS xid,
          set_config('idle_in_transaction_session_timeout', $4::text, true)
      )
      SELECT state, owner, value, xid FROM claimed UNION ALL
      SELECT ${RECORD}, NULL FROM ${table} held WHERE NOT EXISTS (SELECT FROM claimed) AND id = $1 AND NOT ${EXPIRED}`,
    finishInTransaction: `
      ${insert} SELECT $1::text, $2::text, $3::text, true, ${after('$4')} WHERE txid_current()::text = $5
      ${OVERWRITE} RETURNING id`,

    read: `SELECT ${RECORD} FROM ${table} held WHERE id = $1 AND NOT ${EXPIRED}`,
    unknown: `SELECT id FROM ${table} WHERE NOT finished AND until <= ${NOW}`,
    sweep: `
      DELETE FROM ${table} WHERE id = ANY (ARRAY(
        SELECT id FROM ${table} held WHERE ${EXPIRED} LIMIT ${SWEEP_BATCH} FOR UPDATE SKIP LOCKED
      )) RETURNING 1`,
  }
}

export type Statements = ReturnType<typeof statements>
