// The errors here come from the real drivers and ORMs, talking to PostgreSQL and PgBouncer.
import { connect, createServer } from 'node:net'
import knex from 'knex'
import pg from 'pg'
import postgres from 'postgres'
import { Sequelize } from 'sequelize'
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { listen } from '../../test/support/broken-servers.ts'
import { failureOf } from '../../test/support/failures.ts'
import { hasPgBouncer, hasPostgres, startPgBouncer, startPostgres } from '../../test/support/postgres.ts'
import { freePort } from '../../test/support/programs.ts'
import { sqlLibraries } from '../../test/support/sql-libraries.ts'

const urlOf = (port) => `postgres://postgres@127.0.0.1:${port}/postgres`
const raise = (code) => `DO $$ BEGIN RAISE EXCEPTION 'no' USING ERRCODE = '${code}'; END $$`
const ignore = () => {}

/** Each gives a way to query, over one connection that takes at most `ms` to get, and a way to close. */
const drivers = {
  pg(connectionString, ms) {
    const pool = new pg.Pool({ connectionString, max: 1, connectionTimeoutMillis: ms }).on('error', ignore)
    return [(text) => pool.query(text), () => pool.end()]
  },
  'postgres.js'(url, ms) {
    const sql = postgres(url, { max: 1, connect_timeout: ms / 1000, queue_timeout: ms / 1000 })
    return [(text) => sql.unsafe(text), () => sql.end({ timeout: 0 })]
  },
  Knex(connection, ms) {
    const log = { warn: ignore }
    const db = knex({ client: 'pg', connection, log, pool: { min: 0, max: 1 }, acquireConnectionTimeout: ms })
    return [(text) => db.raw(text), () => db.destroy()]
  },
  Sequelize(url, ms) {
    const db = new Sequelize(url, { logging: false, databaseVersion: '15.0.0', pool: { max: 1, acquire: ms } })
    return [(text) => db.query(text), () => db.close()]
  },
}

describe.skipIf(!hasPostgres())('PostgreSQL', () => {
  let server: Awaited<ReturnType<typeof startPostgres>>
  beforeAll(async () => {
    server = await startPostgres()
    return server.stop
  })

  /** The port of a proxy that ends the connection when a query says "cut". */
  const cutting = () =>
    listen(
      createServer((client) => {
        const upstream = connect(server.port, '127.0.0.1').on('error', ignore)
        upstream.pipe(client.on('close', () => upstream.destroy()))
        client.on('data', (bytes) => (bytes.includes('cut') ? client.end() : upstream.write(bytes)))
      }),
    )

  describe.each(Object.keys(drivers))('%s', (name) => {
    function open(url, ms = 50_000) {
      const [query, close] = drivers[name](url, ms)
      onTestFinished(() => void close().catch(ignore))
      return query
    }

    test('conflicts are transient, and other errors are not', async () => {
      const query = open(server.url)
      expect(await failureOf(query(raise('40001')))).toBe('conflict failed')
      expect(await failureOf(query(raise('40P01')))).toBe('conflict failed')
      expect(await failureOf(query(raise('23505')))).toBeUndefined()
      expect(await failureOf(query("SELECT ' - Connection terminated unexpectedly'::int"))).toBeUndefined()
    })

    test('a connection that is refused, cut or terminated', async () => {
      expect(await failureOf(open(urlOf(await freePort()))('SELECT 1'))).toBe('error not-sent')
      expect(await failureOf(open(urlOf(await cutting()))("SELECT 'cut'"))).toBe('error unknown')
      expect(await failureOf(open(server.url)('SELECT pg_terminate_backend(pg_backend_pid())'))).toBe('error unknown')
    })

    test('a server that never greets', async () => {
      expect(await failureOf(open(urlOf(await listen(createServer())), 50)('SELECT 1'))).toBe('timeout not-sent')
    })
  })

  test('Prisma', async () => {
    async function open(url) {
      const { db, close } = await sqlLibraries.Prisma(url)
      onTestFinished(() => void close().catch(ignore))
      return db
    }
    const db = await open(server.url)
    await db.$executeRawUnsafe('CREATE TABLE charges (name text PRIMARY KEY)')
    const charge = (on, name) => on.charges.create({ data: { name } })
    await charge(db, 'taken')
    expect(await failureOf(charge(db, 'taken'))).toBeUndefined()
    expect(await failureOf(db.$executeRawUnsafe(raise('40P01')))).toBe('conflict failed')

    const stale = async (tx) => {
      await tx.charges.findMany()
      await db.charges.deleteMany()
      await tx.charges.deleteMany()
    }
    expect(
      await failureOf(db.$transaction(stale, { isolationLevel: 'RepeatableRead', timeout: 50_000, maxWait: 50_000 })),
    ).toBe('conflict failed')

    expect(await failureOf(charge(await open(urlOf(await freePort())), 'a'))).toBe('error not-sent')
    expect(await failureOf(charge(await open(urlOf(await cutting())), 'cut'))).toBe('error unknown')
    const resetting = await listen(createServer((socket) => socket.once('data', () => socket.resetAndDestroy())))
    expect(await failureOf(charge(await open(urlOf(resetting)), 'a'))).toBe('error unknown')
    const silent = await open(urlOf(await listen(createServer())))
    expect(await failureOf(silent.$transaction(async () => {}, { maxWait: 20 }))).toBe('timeout not-sent')
  })

  test("pg's own timeouts", async () => {
    const silent = new pg.Client({ connectionString: urlOf(await listen(createServer())), connectionTimeoutMillis: 20 })
    expect(await failureOf(silent.connect())).toBe('timeout not-sent')
    const pool = new pg.Pool({ connectionString: server.url })
    expect(await failureOf(pool.query({ text: 'SELECT pg_sleep(1)', query_timeout: 20 }))).toBe('timeout unknown')
    await pool.end()
  })

  describe.skipIf(!hasPgBouncer())('behind PgBouncer', () => {
    async function bouncer(settings, target = server) {
      const { url, stop } = await startPgBouncer(target, settings)
      onTestFinished(stop)
      return async (database = 'postgres') => {
        const client = new pg.Client(url.replace(/postgres$/, database)).on('error', ignore)
        await client.connect()
        return client
      }
    }

    test('too many clients is transient, and a database that does not exist is not', async () => {
      const join = await bouncer('max_client_conn = 2')
      expect(await failureOf(join('missing'))).toBeUndefined()
      expect(await failureOf(Promise.all([join(), join(), join()]))).toBe('error not-sent')
    })

    test('a long wait for a server', async () => {
      const join = await bouncer('default_pool_size = 1\nquery_wait_timeout = 0.1')
      const [holder, waiter] = [await join(), await join()]
      await holder.query('BEGIN')
      expect(await failureOf(waiter.query('SELECT 1'))).toBe('timeout not-sent')
    })

    test('a server that crashes under a query', async () => {
      const client = await (await bouncer('', { port: await cutting() }))()
      expect(await failureOf(client.query("SELECT 'cut'"))).toBe('error unknown')
    })

    test('a server that is down', async () => {
      const join = await bouncer('client_login_timeout = 0.3', { port: await freePort() })
      expect(await failureOf(join())).toMatch('not-sent')
      expect(await failureOf(join())).toMatch('not-sent')
    })
  })
})
