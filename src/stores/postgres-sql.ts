import { FORMAT } from '../idempotency/store.ts'
import { SWEEP_BATCH } from './upkeep.ts'

// `now()` would be the start of the handler's transaction.
const NOW = 'statement_timestamp()'
const after = (parameter: string) => `${NOW} + ${parameter}::float8 * interval '1 millisecond'`
const RECORD = `CASE WHEN finished THEN 'finished' WHEN until > ${NOW} THEN 'running' ELSE 'unknown' END AS state,
  owner, value`

/** No statement is named and no lock outlives its transaction, so all of this works through PgBouncer. */
export function statements(table: string) {
  const lock = (name: string) => `hashtextextended('${table}' || ${name}, 0)`
  const expired = `(held.finished AND held.until <= ${NOW})`
  const replaceable = `(held.until <= ${NOW} AND (held.finished OR held.owner = $5))`
  return {
    format: `SELECT version FROM ${table}_format`,
    // Without the lock, processes that start together collide in the catalogue despite IF NOT EXISTS.
    create: `
      SELECT pg_advisory_xact_lock(${lock("''")});
      CREATE TABLE IF NOT EXISTS ${table} (
        id text COLLATE "C" PRIMARY KEY, owner text NOT NULL, finished boolean NOT NULL, until timestamptz NOT NULL,
        value text NOT NULL
      );
      CREATE INDEX IF NOT EXISTS ${table}_until ON ${table} (finished, until);
      CREATE TABLE IF NOT EXISTS ${table}_format (version integer PRIMARY KEY);
      INSERT INTO ${table}_format VALUES (${FORMAT}) ON CONFLICT DO NOTHING`,
    // The advisory lock turns a duplicate away at once. Without it, each would wait on the row of an open transaction,
    // holding a connection. A replay takes no lock and writes nothing.
    claim: `
      WITH found AS (SELECT ${RECORD} FROM ${table} held WHERE id = $1 AND NOT ${replaceable}),
      claimed AS (
        INSERT INTO ${table} AS held (id, owner, value, finished, until)
        SELECT $1, $2, $3, false, ${after('$4')}
        WHERE CASE WHEN EXISTS (SELECT FROM found) THEN false ELSE pg_try_advisory_xact_lock(${lock('$1')}) END
        ON CONFLICT (id) DO UPDATE SET owner = $2, value = $3, finished = false, until = excluded.until
        WHERE ${replaceable}
        RETURNING 'running'::text, owner, value
      )
      SELECT * FROM found UNION ALL SELECT * FROM claimed`,
    renew: `UPDATE ${table} SET until = ${after('$3')} WHERE id = $1 AND owner = $2 AND NOT finished`,
    finish: `
      UPDATE ${table} SET finished = true,
        value = CASE WHEN finished THEN value ELSE $3 END, until = CASE WHEN finished THEN until ELSE ${after('$4')} END
      WHERE id = $1 AND owner = $2`,
    release: `DELETE FROM ${table} WHERE id = $1 AND owner = $2 AND NOT finished`,
    read: `SELECT ${RECORD} FROM ${table} held WHERE id = $1 AND NOT ${expired}`,
    unknown: `SELECT id FROM ${table} WHERE NOT finished AND until <= ${NOW}`,
    sweep: `
      DELETE FROM ${table} WHERE id = ANY (ARRAY(
        SELECT id FROM ${table} held WHERE ${expired} LIMIT ${SWEEP_BATCH} FOR UPDATE SKIP LOCKED
      ))`,
  }
}
