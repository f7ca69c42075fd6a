// What each store does beyond the rules that all share.
import { Redis } from 'ioredis'
import Database from 'libsql'
import pg from 'pg'
import { createClient } from 'redis'
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { hasPostgres, startPostgres } from '../../test/support/postgres.ts'
import { hasRedis, startRedis } from '../../test/support/redis.ts'
import { durableBackends, PATIENT } from '../../test/support/stores.ts'
import { EVENTUALLY } from '../../test/support/waiting.ts'
import { memoryStore, postgresStore, redisStore, runOnce, sqliteStore } from '../stores.ts'
import { explainMissing, openStore } from './open.ts'

const once = (store, key, options?) =>
  runOnce({ store, scope: 's', key, rerun: false, ...PATIENT, ...options }, () => key)

async function expectSweeping(store, countRows) {
  await store.claim('unknown', { owner: 'o', value: '{}', leaseMs: 1 })
  await once(store, 'live')
  await Promise.all(Array.from({ length: 1200 }, (_, n) => once(store, `short-${n}`, { ttlMs: 1 })))
  await expect.poll(countRows, EVENTUALLY).toBe(2)
}

test('bad arguments are named', async () => {
  expect(() => sqliteStore('keys.db')).toThrow('new Database(path)')
  expect(() => postgresStore('postgres://')).toThrow('pg.Pool')
  expect(() => postgresStore(new pg.Client())).toThrow('On a single client')
  expect(() => redisStore(undefined)).toThrow('node-redis or ioredis')
  expect(() => memoryStore({ max: 1 })).toThrow('`max`')
  expect(() => postgresStore(new pg.Pool(), { table: 'a; b' })).toThrow('table must be')
  await expect(openStore('mysql://me:secret@db')).rejects.toThrow(/^A store must be sqlite:FILE[^@]*$/)
  await expect(import(`${'absent'}-driver`).catch(explainMissing('pg'))).rejects.toThrow('npm install pg')
})

test('a full memory store refuses new keys, keeps live ones, and makes room as they expire', async () => {
  vi.useFakeTimers({ toFake: ['Date'] })
  onTestFinished(() => vi.useRealTimers())
  const store = memoryStore({ maxKeys: 2 })
  await once(store, 'a', { ttlMs: 5000 })
  await once(store, 'b')
  await expect(once(store, 'c')).rejects.toThrow('Raise maxKeys')
  expect(await once(store, 'a')).toBe('a')
  vi.advanceTimersByTime(5000)
  expect(await once(store, 'c')).toBe('c')
})

describe('SQLite', () => {
  test('deletes expired records, and no others', async () => {
    const db = new Database(':memory:')
    const count = () => db.prepare('SELECT count(*) AS n FROM stormless_keys').get().n
    await expectSweeping(sqliteStore(db, { sweepMs: 20 }), count)
  })

  test('refuses a table of a later format', async () => {
    const db = new Database(':memory:')
    db.exec('CREATE TABLE stormless_keys_format (version); INSERT INTO stormless_keys_format VALUES (2)')
    await expect(sqliteStore(db).ready()).rejects.toThrow('has format 2')
  })

  test("waits for another connection's lock without blocking", async () => {
    const { url, stop } = await durableBackends[0].start()
    onTestFinished(stop)
    const { store } = await openStore(url)
    await store.ready()
    const other = new Database(url.slice('sqlite:'.length))
    other.exec('BEGIN IMMEDIATE')
    setTimeout(() => other.exec('COMMIT'), 30)
    expect(await once(store, 'a')).toBe('a')
  })
})

describe.skipIf(!hasPostgres())('PostgreSQL', () => {
  let postgres
  let pool
  beforeAll(async () => {
    postgres = await startPostgres()
    pool = new pg.Pool({ connectionString: postgres.url })
    return () => pool.end().then(postgres.stop)
  })

  test('deletes expired records, and no others', async () => {
    const count = async () => (await pool.query('SELECT FROM swept')).rowCount
    await expectSweeping(postgresStore(pool, { table: 'swept', sweepMs: 20 }), count)
  })

  test('the claims of one moment share a statement, and so do their records', async () => {
    const store = postgresStore(pool, { table: 'shared' })
    await store.ready()
    const query = vi.spyOn(pool, 'query')
    onTestFinished(() => query.mockRestore())
    const keys = Array.from({ length: 50 }, (_, n) => `${n}`)
    expect(await Promise.all(keys.map((key) => once(store, key, { leaseMs: 600_000 })))).toEqual(keys)
    expect(query.mock.calls.filter(([text]) => /(INTO|UPDATE) shared/.test(text))).toHaveLength(2)
  })

  test('processes that start together all get their table', async () => {
    await Promise.all(Array.from({ length: 10 }, () => postgresStore(pool, { table: 'raced' }).ready()))
    expect((await pool.query('SELECT * FROM raced_format')).rows).toEqual([{ version: 1 }])
  })

  test('refuses a table of a later format', async () => {
    await pool.query('CREATE TABLE later_format AS SELECT 2 AS version')
    await expect(postgresStore(pool, { table: 'later' }).ready()).rejects.toThrow('has format 2')
  })

  test('works for a role that may not create tables', async () => {
    await postgresStore(pool, { table: 'given' }).ready()
    await pool.query('CREATE ROLE app LOGIN; GRANT SELECT, INSERT, UPDATE, DELETE ON given, given_format TO app')
    const limited = new pg.Pool({ connectionString: postgres.url.replace('postgres@', 'app@') })
    onTestFinished(() => limited.end())
    expect(await once(postgresStore(limited, { table: 'given' }), 'a')).toBe('a')
  })
})

describe.skipIf(!hasRedis())('Redis', () => {
  const drivers = {
    'node-redis': async (url) => {
      const client = await createClient({ url })
        .on('error', () => {})
        .connect()
      onTestFinished(() => client.destroy())
      return client
    },
    ioredis: async (url) => {
      const client = new Redis(url).on('error', () => {})
      onTestFinished(() => client.disconnect())
      return client
    },
  }
  async function start(connect, args = []) {
    const redis = await startRedis({ args })
    onTestFinished(redis.stop)
    return { redis, client: await connect(redis.url) }
  }

  describe.each(Object.entries(drivers))('through %s', (_, connect) => {
    test('refuses a server that may forget, and one that evicts even if loss is allowed', async () => {
      const { redis, client } = await start(connect, ['--appendonly', 'no', '--maxmemory-policy', 'volatile-lru'])
      const store = redisStore(client)
      await expect(once(store, 'a')).rejects.toThrow(/appendonly yes.*maxmemory-policy noeviction.*allowLoss/)
      const lossy = redisStore(client, { allowLoss: true })
      await expect(once(lossy, 'b')).rejects.toThrow(/Set "maxmemory-policy noeviction" in[^.]*\.$/)
      await redis.command('config', 'set', 'maxmemory-policy', 'noeviction')
      expect(await once(lossy, 'b')).toBe('b')
      await expect(store.ready()).rejects.toThrow(/Set "appendonly yes" in/)
      await redis.command('config', 'set', 'appendonly', 'yes')
      expect(await once(store, 'a')).toBe('a')
    })

    test('refuses a server that syncs only now and then', async () => {
      const { client } = await start(connect, ['--appendfsync', 'everysec', '--no-appendfsync-on-rewrite', 'yes'])
      await expect(redisStore(client).ready()).rejects.toThrow(
        '"appendfsync always" and "no-appendfsync-on-rewrite no"',
      )
    })

    test.each([
      ['has no CONFIG', ['--rename-command', 'CONFIG', '']],
      ['denies CONFIG', ['--user', 'default', 'on', 'nopass', '~*', '+@all', '-config']],
    ])('works with a server that %s, as managed ones do', async (_, args) => {
      const { client } = await start(connect, ['--appendfsync', 'everysec', ...args])
      expect(await once(redisStore(client), 'a')).toBe('a')
    })

    test('a user that may not run INFO is told what to grant', async () => {
      const { client } = await start(connect, ['--user', 'default', 'on', 'nopass', '~*', '+@all', '-info'])
      await expect(redisStore(client, { allowLoss: true }).ready()).rejects.toThrow('Add +info')
    })

    test('takes two round trips for a first request and one for a replay', async () => {
      const { redis, client } = await start(connect)
      const store = redisStore(client)
      const options = { leaseMs: 600_000 }
      await once(store, 'loads the scripts', options)
      const trips = async (key) => {
        await redis.command('config', 'resetstat')
        await once(store, key, options)
        const stats = await redis.command('info', 'commandstats')
        expect(stats).not.toMatch(/cmdstat_(eval|info):/)
        return Number(/cmdstat_evalsha:calls=(\d+)/.exec(stats)[1])
      }
      expect([await trips('a'), await trips('a')]).toEqual([2, 1])
    })

    test('refuses work while the server is down, and the key is free when it is back', async () => {
      const { redis, client } = await start(connect)
      const store = redisStore(client)
      await store.ready()
      await redis.kill()
      await expect(once(store, 'a', { storeTimeoutMs: undefined })).rejects.toMatchObject({ reason: 'store-down' })
      await redis.restart()
      await vi.waitFor(async () => expect(await once(store, 'a')).toBe('a'), EVENTUALLY)
    })
  })

  test('a claim that a stalled server takes late is given back', async () => {
    const { redis, client } = await start(drivers.ioredis)
    const store = redisStore(client)
    await once(store, 'loads the scripts')
    await redis.command('client', 'pause', 60_000, 'write')
    await expect(once(store, 'a', { storeTimeoutMs: 50 })).rejects.toThrow('did not answer in 50 ms')
    await redis.command('client', 'unpause')
    await vi.waitFor(async () => expect(await once(store, 'a')).toBe('a'), EVENTUALLY)
  })

  test('lets finished records expire, and no others', async () => {
    const { redis, client } = await start(drivers.ioredis)
    await expectSweeping(redisStore(client), async () => Number(await redis.command('dbsize')))
  })
})
