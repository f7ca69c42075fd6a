import pg from 'pg'
import { startPostgres } from '../support/postgres.ts'

// Nothing is unique, so that a repeated write shows as a second row.
const SCHEMA = `CREATE TABLE reservations (name text, fault text);
  CREATE TABLE shelves AS SELECT generate_series(0, 3) AS id, 0 AS taken`
const BOOKS = `SELECT array(SELECT name FROM reservations) AS orders, (SELECT sum(taken)::int FROM shelves) AS taken,
  (SELECT count(fault)::int FROM reservations) AS "cutCommits"`

/** The ledger's PostgreSQL, which has the last word on what was written. */
export async function startDatabase() {
  const postgres = await startPostgres()
  async function query(text) {
    const client = new pg.Client(postgres.url)
    await client.connect()
    return client.query(text).finally(() => client.end())
  }
  await query(SCHEMA)
  return { ...postgres, readBooks: async () => (await query(BOOKS)).rows[0] }
}
