// One suite for every library, on a real PostgreSQL.
import express from 'express'
import pg from 'pg'
import { beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest'
import { serve } from '../../test/support/http.ts'
import { hasPostgres, startPostgres } from '../../test/support/postgres.ts'
import { startRelay } from '../../test/support/relay.ts'
import { sqlLibraries } from '../../test/support/sql-libraries.ts'
import { PATIENT } from '../../test/support/stores.ts'
import { latch, until } from '../../test/support/waiting.ts'
import { idempotency } from '../node.ts'
import { storeConformance } from '../stores/conformance.ts'
import { postgresStore, runOnce } from '../stores.ts'

let postgres
let direct

beforeAll(async () => {
  if (!hasPostgres()) return
  postgres = await startPostgres()
  direct = new pg.Pool({ connectionString: postgres.url })
  await direct.query(`
    CREATE TABLE charges (name text);
    CREATE TABLE receipts (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
    CREATE TABLE counter AS SELECT 0 AS n`)
  return () => direct.end().then(postgres.stop)
})

const charged = async () => (await direct.query('SELECT name FROM charges ORDER BY 1')).rows.map(({ name }) => name)
const counted = async () => (await direct.query('SELECT n FROM counter')).rows[0].n
const boom = () => Promise.reject(new Error('boom'))
const times = (count, each) => Promise.all(Array.from({ length: count }, (_, n) => each(n)))

describe.skipIf(!hasPostgres()).each(Object.entries(sqlLibraries))('%s', (_, open) => {
  let db, run, charge, nested, store

  beforeAll(async () => {
    const library = await open(postgres.url)
    ;({ db, run, charge, nested } = library)
    await direct.query('DROP TABLE IF EXISTS stormless_keys, stormless_keys_format')
    store = postgresStore(db)
    await store.ready()
    return library.close
  })
  beforeEach(async () => {
    await direct.query('DELETE FROM charges; DELETE FROM stormless_keys; UPDATE counter SET n = 0')
  })

  async function increment(tx) {
    const [{ n }] = await run(tx, 'SELECT n FROM counter')
    await run(tx, `UPDATE counter SET n = ${n + 1}`)
  }

  /** Loses a race for the counter. */
  async function loseRace(tx) {
    await run(tx, 'SELECT n FROM counter')
    await direct.query('UPDATE counter SET n = n + 100')
    await increment(tx)
  }

  /** Runs `attempt` through a relay again and again, and cuts the connection one message later each time. */
  async function cutAtEveryMessage(attempt) {
    const relay = await startRelay(postgres.port)
    const library = await open(postgres.url.replace(postgres.port, relay.port))
    onTestFinished(() => library.close().then(relay.stop))
    let cuts = 0
    for (let left = -1; left < 0; cuts++) {
      await attempt(library.db, `warm ${cuts}`)
      left = cuts
      relay.target.cuts = () => left-- === 0
      await attempt(library.db, `cut ${cuts}`)
      relay.target.cuts = () => false
    }
    expect(cuts).toBeGreaterThan(6)
  }

  test('the store keeps the rules of every store, with all of them checked at once', async () => {
    await Promise.all(storeConformance.map((check) => check.run(store)))
  })

  describe('a key with transaction: true', () => {
    const once = (work, options?) =>
      runOnce({ store, scope: 's', key: 'k', transaction: true, ...PATIENT, ...options }, (key) =>
        work(key.transaction),
      )

    async function serveKeyed(handler, options?) {
      const keys = idempotency({ store, scope: 'single-tenant', transaction: true, ...PATIENT, ...options })
      const { url } = await serve(express().post('/', keys, (req, res) => handler(req.idempotency.transaction, res)))
      return (key = 'k', send = fetch) => send(url, { method: 'POST', headers: { 'idempotency-key': key } })
    }

    test('commits with the writes, at the level asked for, and the transaction then takes no more', async () => {
      let kept
      const work = async (tx) => {
        kept = tx
        await charge(tx, 'a')
        expect(await charged()).toEqual([])
        return (await run(tx, "SELECT current_setting('transaction_isolation') AS level"))[0].level
      }
      const level = { isolation: 'repeatable read' }
      expect([await once(work, level), await once(work, level)]).toEqual(['repeatable read', 'repeatable read'])
      await expect(async () => charge(kept, 'late')).rejects.toThrow()
      expect(await charged()).toEqual(['a'])
    })

    test('a nested transaction is a savepoint, so a 503 leaves nothing', async () => {
      let status = 503
      const post = await serveKeyed(async (tx, res) => {
        await nested(tx, async (inner) => void (await charge(inner, 'kept')))
        const undone = nested(tx, async (inner) => boom(await charge(inner, 'undone')))
        await expect(undone).rejects.toThrow('boom')
        res.sendStatus(status)
      })
      expect([(await post()).status, await charged()]).toEqual([503, []])
      status = 201
      expect([(await post()).status, await charged()]).toEqual([201, ['kept']])
    })

    test('a commit that the server refuses is rolled back, not in doubt', async () => {
      const work = async (tx) => run(tx, 'INSERT INTO receipts VALUES (1), (1)')
      await expect(once(work)).rejects.toMatchObject({ reason: 'rolled-back' })
      expect(await once(() => 'free')).toBe('free')
    })

    test.each([
      ['lets the error through', (racing) => racing],
      ['swallows the error', (racing) => racing.catch(() => {})],
    ])('over HTTP, a handler that loses a race and %s gets 409, and runs again', async (_, handle) => {
      const work = vi.fn(increment).mockImplementationOnce(loseRace)
      const handler = (tx, res) => handle(work(tx)).then(() => res.sendStatus(201))
      const post = await serveKeyed(handler, { isolation: 'serializable' })
      const lost = await post()
      expect([lost.status, (await lost.json()).type]).toEqual([409, 'urn:stormless:idempotency:conflict'])
      expect([(await post()).status, await counted()]).toEqual([201, 101])
    })

    test('serializable requests with nothing in common do not conflict over their keys', async () => {
      const allBegun = latch()
      let begun = 0
      const post = await serveKeyed(
        async (tx, res) => {
          await charge(tx, 'a')
          if (++begun === 8) allBegun.open()
          await allBegun
          res.sendStatus(201)
        },
        { isolation: 'serializable' },
      )
      expect(await times(8, async (n) => (await post(`${n}`)).status)).toEqual(Array(8).fill(201))
    })

    test('a connection cut at any message charges exactly once, when the key is sent again', async () => {
      const names = []
      const stores = new Map()
      await cutAtEveryMessage((far, name) => {
        names.push(name)
        if (!stores.has(far)) stores.set(far, postgresStore(far))
        return until(() => once(async (tx) => void (await charge(tx, name)), { key: name, store: stores.get(far) }))
      })
      expect((await charged()).toSorted()).toEqual(names.toSorted())
    })
  })
})
