// One suite for every library, on a real PostgreSQL.
import { once } from 'node:events'
import { createServer } from 'node:net'
import express from 'express'
import pg from 'pg'
import { beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest'
import { faulty, serve } from '../../test/support/http.ts'
import { hasPostgres, startPostgres } from '../../test/support/postgres.ts'
import { startRelay } from '../../test/support/relay.ts'
import { sqlLibraries } from '../../test/support/sql-libraries.ts'
import { PATIENT } from '../../test/support/stores.ts'
import { latch, until } from '../../test/support/waiting.ts'
import { createFetch, retry, withDeadline } from '../index.ts'
import { idempotency } from '../node.ts'
import { transaction } from '../sql.ts'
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

  describe('transaction()', () => {
    const PLENTY = { deadlineMs: 50_000 }

    test('40 serializable transactions on one row all commit, and spend no budget', async () => {
      const attempts = []
      const onEvent = (event) => attempts.push(event.attempts)
      await times(40, () => transaction(db, increment, { isolation: 'serializable', onEvent, ...PLENTY }))
      expect(await counted()).toBe(40)
      expect(attempts).toHaveLength(40)
      expect(Math.max(...attempts)).toBeGreaterThan(1)
    })

    test('races are lost for free, more often than there are attempts, even if the work hides the error', async () => {
      let runs = 0
      const work = (tx) => (++runs <= 3 ? loseRace(tx).catch(runs === 1 ? () => {} : boom) : increment(tx))
      await transaction(db, work, { isolation: 'serializable', attempts: 2, ...PLENTY })
      expect([runs, await counted()]).toEqual([4, 301])
    })

    test('a connection cut at any message never doubles it, and only a cut commit is unknown', async () => {
      const outcomes = new Map()
      await cutAtEveryMessage(async (far, name) => {
        const work = async (tx) => void (await charge(tx, name))
        const outcome = await retry(() => transaction(far, work, PLENTY), PLENTY).catch(
          (error) => error.outcome ?? error,
        )
        outcomes.set(name, outcome ?? 'committed')
      })
      const rows = await charged()
      const told = (outcome) => [...outcomes.keys()].filter((name) => outcomes.get(name) === outcome)
      expect(new Set(rows).size).toBe(rows.length)
      expect(new Set(outcomes.values())).toEqual(new Set(['committed', 'unknown']))
      expect(rows).toEqual(expect.arrayContaining(told('committed')))
      // The COMMIT itself was lost, and then its answer.
      expect(told('unknown').map((name) => rows.includes(name))).toEqual([false, true])
    })

    test.each([
      ['throws', boom, 'boom'],
      ['swallows an SQL error', (tx) => run(tx, 'SELECT 1/0').catch(() => {}), /nothing was committed/],
      ['breaks a deferred constraint', (tx) => run(tx, 'INSERT INTO receipts VALUES (1), (1)'), /unique|commit/i],
    ])('work that %s rejects, runs once and leaves nothing', async (_, then, message) => {
      const work = vi.fn(async (tx) => then(tx, await charge(tx, 'a')))
      const error = await transaction(db, work, PLENTY).catch((thrown) => thrown)
      expect(error.message).toMatch(message)
      expect([error.name === 'RetryError', work.mock.calls.length, await charged()]).toEqual([false, 1, []])
    })

    test('a statement that was not waited for, and fails just before the commit, is no success', async () => {
      const work = async (tx) => {
        await charge(tx, 'a')
        run(tx, 'SELECT 1 FROM pg_sleep(0.02)').catch(() => {})
        setImmediate(() => run(tx, 'SELECT 1/0').catch(() => {}))
      }
      const told = await transaction(db, work, PLENTY).then(
        () => ['a'],
        () => [],
      )
      expect(await charged()).toEqual(told)
    })

    test('statements that still wait their turn when the work throws are undone with it', async () => {
      let charges
      const work = async (tx) => {
        const slow = run(tx, 'SELECT 1 FROM pg_sleep(0.02)')
        charges = Promise.allSettled([slow, ...[...'abcde'].map((name) => charge(tx, name))])
        await new Promise(setImmediate)
        await boom()
      }
      await expect(transaction(db, work, PLENTY)).rejects.toThrow('boom')
      await charges
      expect(await charged()).toEqual([])
    })

    test('a call inside fails fast, and the whole runs again', async () => {
      const rates = await faulty({ script: [503] })
      const work = vi.fn(async (tx) => {
        await increment(tx)
        if (!(await createFetch()(rates.url)).ok) throw new Error('No exchange rate')
      })
      await transaction(db, work, PLENTY)
      expect([rates.received, work.mock.calls.length, await counted()]).toEqual([2, 2, 1])
    })

    test('a race lost after a write elsewhere is not run again', async () => {
      const bank = await faulty()
      const work = async (tx) => loseRace(tx, await createFetch()(bank.url, { method: 'POST' }))
      const racing = transaction(db, work, { isolation: 'serializable', ...PLENTY })
      await expect(racing).rejects.toMatchObject({ reason: 'unsafe', outcome: 'unknown' })
      expect(bank.received).toBe(1)
    })

    test('once it has committed, a retry around it does not run it again', async () => {
      const reset = Object.assign(new Error('reset'), { code: 'ECONNRESET' })
      const job = () => transaction(db, increment, PLENTY).then(() => Promise.reject(reset))
      await expect(retry(job, PLENTY)).rejects.toMatchObject({ reason: 'unsafe' })
      expect(await counted()).toBe(1)
    })

    test('the database stops a statement that outlasts the deadline', async () => {
      const work = async (tx) => run(tx, `SELECT 1 FROM pg_sleep(600) -- ${await increment(tx)}`)
      await expect(withDeadline(300, () => transaction(db, work))).rejects.toMatchObject({ reason: 'deadline' })
      // This waits for the lock on the row.
      await direct.query('UPDATE counter SET n = n + 100')
      expect(await counted()).toBe(100)
    })

    test('cancelled work gives up its locks at once, and can write no more', async () => {
      const [started, resume, late] = [latch(), latch(), latch()]
      const cancel = new AbortController()
      const work = async (tx) => {
        await increment(tx)
        started.open()
        await resume
        late.open((async () => charge(tx, 'late'))())
      }
      const running = transaction(db, work, { signal: cancel.signal, ...PLENTY })
      await started
      cancel.abort(new Error('enough'))
      await expect(running).rejects.toThrow('enough')
      await direct.query('UPDATE counter SET n = n + 100')
      resume.open()
      await expect(late).rejects.toThrow()
      expect([await counted(), await charged()]).toEqual([100, []])
    })

    test('given a transaction, it makes a savepoint', async () => {
      const work = async (tx) => {
        await transaction(tx, async (inner) => void (await charge(inner, 'kept')))
        await transaction(tx, async (inner) => boom(await charge(inner, 'undone'))).catch(() => {})
      }
      await transaction(db, work, PLENTY)
      expect(await charged()).toEqual(['kept'])
    })

    test('savepoints that begin together take turns, so one that fails undoes no other', async () => {
      const item = (tx, name) =>
        transaction(tx, async () => {
          await transaction(tx, async () => void (await charge(tx, name)))
          if (name === 'b') await boom()
        })
      await transaction(db, (tx) => Promise.allSettled([...'abc'].map((name) => item(tx, name))), PLENTY)
      expect(await charged()).toEqual(['a', 'c'])
    })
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

    test('a statement that fails after the answer does not leave a 201 with nothing stored', async () => {
      const post = await serveKeyed(async (tx, res) => {
        await charge(tx, 'a')
        run(tx, 'SELECT 1 FROM pg_sleep(0.02)').catch(() => {})
        res.sendStatus(201)
        setImmediate(() => run(tx, 'SELECT 1/0').catch(() => {}))
      })
      const { ok } = await post()
      expect(await charged()).toEqual(ok ? ['a'] : [])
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

    test('40 serializable jobs on one row all commit, once each', async () => {
      const job = (n) => until(() => once(increment, { key: `${n % 40}`, isolation: 'serializable' }))
      await times(80, job)
      expect(await counted()).toBe(40)
    })

    test('runOnce runs work that lost a race again, unless it has written elsewhere', async () => {
      const bank = await faulty()
      const work = vi.fn(increment).mockImplementationOnce(loseRace)
      await once(work, { isolation: 'serializable' })
      expect(await counted()).toBe(101)
      const paying = async (tx) => loseRace(tx, await createFetch()(bank.url, { method: 'POST' }))
      await expect(once(paying, { key: 'paying', isolation: 'serializable' })).rejects.toThrow()
      expect(bank.received).toBe(1)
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

// A server that is going down can say both in one packet. Unheard, the second would end the process.
test.skipIf(!hasPostgres()).each(['pg', 'Drizzle'])(
  '%s: a new connection that is ready and ended at once is replaced',
  async (name) => {
    const message = (type, body) => `${type}\0\0\0${String.fromCharCode(body.length + 4)}${body}`
    const greeting = message('R', '\0\0\0\0') + message('Z', 'I') + message('E', 'SFATAL\0C57P01\0Mterminating\0\0')
    const relay = await startRelay(0)
    const dying = createServer((socket) => {
      relay.target.port = postgres.port
      socket.once('data', () => socket.end(greeting))
    })
    await once(dying.listen(0, '127.0.0.1'), 'listening')
    relay.target.port = dying.address().port
    const { db, run, close } = sqlLibraries[name](postgres.url.replace(postgres.port, relay.port))
    onTestFinished(() =>
      close()
        .then(relay.stop)
        .then(() => void dying.close()),
    )

    const onEvent = vi.fn()
    expect(await transaction(db, (tx) => run(tx, 'SELECT 1 AS n'), { onEvent })).toEqual([{ n: 1 }])
    expect(onEvent.mock.calls[0][0].attempts).toBe(2)
  },
)
