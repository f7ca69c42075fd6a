// The errors here come from the real drivers, talking to real servers. PostgreSQL has a file of its own.
import { createServer } from 'node:net'
import { join } from 'node:path'
import { Redis } from 'ioredis'
import Database from 'libsql'
import { MongoClient } from 'mongodb'
import mysql from 'mysql2/promise'
import { createClient } from 'redis'
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { listen } from '../../test/support/broken-servers.ts'
import { failureOf } from '../../test/support/failures.ts'
import { hasMariaDb, hasMongoDb, startMariaDb, startMongoDb } from '../../test/support/other-databases.ts'
import { freePort, scratchFolder } from '../../test/support/programs.ts'
import { hasRedis, startRedis } from '../../test/support/redis.ts'
import { until } from '../../test/support/waiting.ts'
import { retry } from '../index.ts'

const ignore = () => {}
const nodeSqlite = process.getBuiltinModule('node:sqlite')

test.each(Object.entries({ libsql: Database, ...(nodeSqlite && { 'node:sqlite': nodeSqlite.DatabaseSync }) }))(
  'a busy SQLite, through %s',
  async (_, Driver) => {
    const file = join(scratchFolder('sqlite'), 'busy.db')
    const [holder, waiter] = [new Driver(file), new Driver(file)]
    const run = async (text) => waiter.exec(text)
    holder.exec('CREATE TABLE t (id); BEGIN IMMEDIATE')
    waiter.exec('PRAGMA busy_timeout = 0')
    expect(await failureOf(run('INSERT INTO t VALUES (1)'))).toBe('conflict failed')
    expect(await failureOf(run('SELECT * FROM missing'))).toBeUndefined()
  },
)

describe.skipIf(!hasMariaDb())('mysql2', () => {
  let port: number
  async function open(options = {}) {
    const connection = await mysql.createConnection({ host: '127.0.0.1', port, multipleStatements: true, ...options })
    onTestFinished(() => connection.destroy())
    return connection.on('error', ignore)
  }
  beforeAll(async () => {
    const server = await startMariaDb()
    port = server.port
    return server.stop
  })

  test('deadlocks and lock timeouts are transient, and a duplicate is not', async () => {
    const [a, b] = [await open(), await open()]
    await a.query('CREATE DATABASE d; CREATE TABLE d.t (id int PRIMARY KEY); INSERT INTO d.t VALUES (1), (2)')
    expect(await failureOf(a.query('INSERT INTO d.t VALUES (1)'))).toBeUndefined()
    const lock = (id) => `SELECT * FROM d.t WHERE id = ${id} FOR UPDATE`
    await a.query(`BEGIN; ${lock(1)}`)
    await b.query(`BEGIN; ${lock(2)}`)
    expect(await failureOf(a.query(`${lock(2)} NOWAIT`))).toBe('conflict failed')
    expect(await failureOf(Promise.all([a.query(lock(2)), b.query(lock(1))]))).toBe('conflict failed')
  })

  test('a connection that is refused, silent, slow or killed', async () => {
    expect(await failureOf(open({ port: await freePort() }))).toBe('error not-sent')
    expect(await failureOf(open({ port: await listen(createServer()), connectTimeout: 20 }))).toBe('error not-sent')
    expect(await failureOf((await open()).query({ sql: 'SELECT SLEEP(5)', timeout: 20 }))).toBe('timeout unknown')
    const [victim, killer] = [await open(), await open()]
    const sleeping = failureOf(victim.query('SELECT SLEEP(50)'))
    await killer.query(`KILL ${victim.threadId}`)
    expect(await sleeping).toBe('error unknown')
    expect(await failureOf(victim.query('SELECT 1'))).toBe('error not-sent')
  })

  test('too many connections', async () => {
    await (await open()).query('SET GLOBAL max_connections = 10')
    const openMany = async () => {
      for (let count = 0; count < 12; count++) await open()
    }
    expect(await failureOf(openMany())).toBe('error not-sent')
  })
})

describe.skipIf(!hasMongoDb())('MongoDB', () => {
  let client: MongoClient
  const open = (port, options = {}) =>
    new MongoClient(`mongodb://127.0.0.1:${port}`, { directConnection: true, retryReads: false, ...options })
  const orders = () => client.db('shop').collection('orders')
  const admin = (command) => client.db('admin').command(command)
  const fail = (times, command, how) =>
    admin({ configureFailPoint: 'failCommand', mode: { times }, data: { failCommands: [command], ...how } })
  function begin() {
    const session = client.startSession()
    session.startTransaction()
    onTestFinished(() => session.endSession())
    return { session }
  }
  beforeAll(async () => {
    const server = await startMongoDb()
    client = open(server.port, { heartbeatFrequencyMS: 500, minHeartbeatFrequencyMS: 20 })
    await admin({ replSetInitiate: { _id: 'test', members: [{ _id: 0, host: `127.0.0.1:${server.port}` }] } })
    await until(async () => expect((await admin({ hello: 1 })).isWritablePrimary).toBe(true))
    await orders().insertOne({ _id: 1 })
    return () => client.close().then(server.stop)
  })

  test('a write conflict is transient, and a duplicate is not', async () => {
    const update = (options) => orders().updateOne({ _id: 1 }, { $inc: { count: 1 } }, options)
    expect(await failureOf(orders().insertOne({ _id: 1 }))).toBeUndefined()
    await update(begin())
    expect(await failureOf(update(begin()))).toBe('conflict failed')
  })

  test('a lost connection, a lost primary, and no server', async () => {
    await fail(1, 'find', { closeConnection: true })
    expect(await failureOf(orders().findOne())).toBe('error unknown')
    await fail(1, 'find', { errorCode: 11602 })
    expect(await failureOf(orders().findOne())).toBe('error unknown')
    await fail(2, 'insert', { errorCode: 9001 })
    expect(await failureOf(orders().insertOne({}))).toBe('error unknown')
    expect(await failureOf(open(await freePort(), { serverSelectionTimeoutMS: 50 }).connect())).toMatch('not-sent')
  })

  test('a commit in doubt is not run again', async () => {
    const { session } = begin()
    await orders().insertOne({}, { session })
    await fail(2, 'commitTransaction', { closeConnection: true })
    await expect(retry(() => session.commitTransaction())).rejects.toMatchObject({ attempts: 1, outcome: 'unknown' })
  })
})

describe.skipIf(!hasRedis())('Redis', () => {
  /** Each gives a way to send commands, which neither reconnects nor queues. */
  const drivers = {
    async 'node-redis'(url) {
      const client = createClient({ url, disableOfflineQueue: true, socket: { reconnectStrategy: () => 60_000 } })
      await client.on('error', ignore).connect()
      onTestFinished(() => client.destroy())
      return (...words) => client.sendCommand(words)
    },
    async ioredis(url) {
      const options = { lazyConnect: true, enableOfflineQueue: false, maxRetriesPerRequest: 0 }
      const client = new Redis(url, { ...options, retryStrategy: () => 60_000 })
      await client.on('error', ignore).connect()
      onTestFinished(() => client.disconnect())
      return (...words) => client.call(...words)
    },
  }
  async function redis() {
    const server = await startRedis()
    onTestFinished(server.stop)
    return server
  }

  test.each(Object.keys(drivers))('%s', async (name) => {
    const server = await redis()
    const send = await drivers[name](server.url)
    expect(await failureOf(send('NONSENSE'))).toBeUndefined()

    await send('CONFIG', 'SET', 'replica-serve-stale-data', 'no')
    await send('REPLICAOF', '127.0.0.1', `${await freePort()}`)
    expect(await failureOf(send('GET', 'a'))).toBe('error failed')
    await send('REPLICAOF', 'NO', 'ONE')

    const blocked = failureOf(send('BLPOP', 'list', '0'))
    await until(async () => expect(await server.command('info', 'clients')).toContain('blocked_clients:1'))
    await server.kill()
    expect(await blocked).toBe('error unknown')
    expect(await failureOf(send('GET', 'a'))).toBe('error not-sent')
  })

  test('timeouts of commands, and a watched key that changed', async () => {
    const server = await redis()
    const [io, node] = [new Redis(server.url), await createClient({ url: server.url }).connect()]
    await node.watch('a')
    await io.set('a', 1)
    expect(await failureOf(node.multi().set('a', 2).exec())).toBe('conflict failed')
    io.options.commandTimeout = 20
    expect(await failureOf(io.blpop('list', 0))).toBe('timeout unknown')
    await server.command('client', 'pause', 50_000)
    const impatient = node.withCommandOptions({ timeout: 20, rejectInFlight: true })
    expect(await failureOf(impatient.get('a'))).toBe('timeout unknown')
    io.disconnect()
    node.destroy()
  })
})
