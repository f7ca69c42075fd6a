import pg from 'pg'
import { beforeAll, beforeEach, describe, expect, test } from 'vitest'
import { createFetch, retry, withoutRetries } from '../src/index.ts'
import { faulty } from './support/http.ts'
import { hasPostgres, startPostgres } from './support/postgres.ts'

const QUICK = { backoff: { baseMs: 1 } }

describe.skipIf(!hasPostgres())('a transaction under withoutRetries', () => {
  let pool: pg.Pool
  let begun: number

  beforeAll(async () => {
    const postgres = await startPostgres()
    pool = new pg.Pool({ connectionString: postgres.url })
    return () => pool.end().then(postgres.stop)
  })

  beforeEach(async () => {
    begun = 0
    await pool.query('DROP TABLE IF EXISTS account; CREATE TABLE account AS SELECT 100 AS balance')
  })

  async function transaction(work: (client: pg.PoolClient) => Promise<unknown>) {
    const client = await pool.connect()
    try {
      begun++
      await client.query('BEGIN ISOLATION LEVEL SERIALIZABLE')
      await withoutRetries(() => work(client))
      await client.query('COMMIT')
    } catch (error) {
      await client.query('ROLLBACK')
      throw error
    } finally {
      client.release()
    }
  }

  const balance = async (db = pool) => (await db.query('SELECT balance FROM account')).rows[0].balance

  test('a serialization failure repeats the whole transaction, never the one statement', async () => {
    const codes = []
    const withdraw = async (client) => {
      const before = await balance(client)
      if (begun === 1) await pool.query('UPDATE account SET balance = balance + 50')
      const update = () =>
        client.query('UPDATE account SET balance = $1', [before - 10]).catch((error) => {
          codes.push(error.code)
          throw error
        })
      await retry(update, QUICK)
    }
    await retry(() => transaction(withdraw), QUICK)
    expect({ codes, begun, balance: await balance() }).toEqual({ codes: ['40001'], begun: 2, balance: 140 })
  })

  test('no lock is held through a backoff', async () => {
    const rates = await faulty({ script: [503, 503] })
    const fetch = createFetch(QUICK)
    const convert = async (client) => {
      await client.query('UPDATE account SET balance = balance * 2')
      if (!(await fetch(rates.url)).ok) throw new Error('No exchange rate')
    }
    await retry(async () => {
      await pool.query('SELECT FROM account FOR UPDATE NOWAIT')
      await transaction(convert)
    }, QUICK)
    expect({ calls: rates.received, begun, balance: await balance() }).toEqual({ calls: 3, begun: 3, balance: 200 })
  })
})
