// One contender of the idempotency benchmarks: a node:http service whose only work is its idempotency keys.
import { randomUUID } from 'node:crypto'
import { createServer } from 'node:http'
import { Idempotency } from '@node-idempotency/core'
import { MemoryStorageAdapter } from '@node-idempotency/storage-adapter-memory'
import { RedisStorageAdapter } from '@node-idempotency/storage-adapter-redis'
import Database from 'libsql'
import pg from 'pg'
import { createClient } from 'redis'

const { name, url, dist, options: given } = JSON.parse(process.argv[2])
const load = (entry) => import(dist ? `${dist}/${entry}.js` : `stormless/${entry}`)
const { idempotency } = await load('node')
const { memoryStore, postgresStore, redisStore, sqliteStore } = await load('stores')

const DAY_MS = 86_400_000
const FILLER = JSON.stringify({ format: 1, padding: 'x'.repeat(200) })
const answer = (req, res) => res.writeHead(201, { 'content-type': 'application/json' }).end(JSON.stringify(req.body))

function ours(store, fill, empty, options) {
  const keys = idempotency({ store, scope: () => 'user', storeTimeoutMs: 30_000, onError() {}, ...options, ...given })
  return {
    handle: (req, res) => keys(req, res, () => answer(req, res)),
    fill: (n) => store.ready().then(() => fill(n)),
    empty,
  }
}

function peer(storage, fill, empty) {
  const keys = new Idempotency(storage)
  async function handle(req, res) {
    const request = { method: req.method, path: req.url, headers: req.headers, body: req.body }
    const earlier = await keys.onRequest(request)
    if (!earlier) await keys.onResponse(request, { body: req.body, additional: { status: 201 } })
    answer(earlier ?? req, res)
  }
  return { handle, fill, empty }
}

const oneByOne = (add) => async (count) => {
  for (let n = 0; n < count; n++) await add(Buffer.from(randomUUID()).toString())
}

const fillRedis = (client) => async (count) => {
  // A rewrite of the append-only file would compete with the measurement.
  await client.configSet('auto-aof-rewrite-percentage', '0')
  const script = `for n = 1, 1000 do redis.call('SET', redis.sha1hex(ARGV[1] .. n), ARGV[2], 'PX', ${DAY_MS}) end`
  await Promise.all(
    Array.from({ length: count / 1000 }, () => client.eval(script, { arguments: [randomUUID(), FILLER] })),
  )
}

function onPostgres(options) {
  const pool = new pg.Pool({ connectionString: url })
  const insert = `INSERT INTO stormless_keys SELECT md5(random()::text) AS id, 'owner', true, now() + '1 day', $2
    FROM generate_series(1, $1) ORDER BY 1`
  const fill = (count) => pool.query(insert, [count, FILLER]).then(() => pool.query('ANALYZE; CHECKPOINT'))
  return ours(postgresStore(pool), fill, () => pool.query('TRUNCATE stormless_keys'), options)
}

const contenders = {
  none: () => ({ handle: answer, fill() {} }),
  memory() {
    const store = memoryStore({ maxKeys: 10_000_000 })
    const claim = { owner: 'owner', value: FILLER, leaseMs: DAY_MS }
    return ours(
      store,
      oneByOne((id) => store.claim(id, claim).then(() => store.finish(id, 'owner', FILLER, DAY_MS))),
    )
  },
  'memory-peer'() {
    const storage = new MemoryStorageAdapter()
    return peer(
      storage,
      oneByOne((id) => storage.set(id, FILLER, { ttl: DAY_MS })),
    )
  },
  async redis() {
    const client = await createClient({ url }).connect()
    return ours(redisStore(client), fillRedis(client), () => client.flushAll())
  },
  async 'redis-peer'() {
    const storage = new RedisStorageAdapter({ url })
    await storage.connect()
    const client = await createClient({ url }).connect()
    return peer(storage, fillRedis(client), () => client.flushAll())
  },
  sqlite() {
    const db = new Database(url.slice('sqlite:'.length))
    const fill = (count) =>
      db.exec(`INSERT INTO stormless_keys
        WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ${count})
        SELECT lower(hex(randomblob(20))), 'owner', 1, ${Date.now() + DAY_MS}, '${FILLER}' FROM numbers ORDER BY 1;
        PRAGMA wal_checkpoint(TRUNCATE)`)
    return ours(sqliteStore(db), fill, () => db.exec('DELETE FROM stormless_keys'))
  },
  postgres: () => onPostgres(),
  transaction: () => onPostgres({ transaction: true }),
}

let contender = await contenders[name]()

const server = createServer((req, res) => {
  const chunks = []
  req.on('data', (chunk) => chunks.push(chunk))
  req.on('end', () => {
    req.body = JSON.parse(Buffer.concat(chunks))
    contender.handle(req, res)
  })
}).listen(0, '127.0.0.1', () => process.send(server.address().port))

process.on('message', async (message) => {
  if (message === 'empty' && contender.empty) await contender.empty()
  else if (message === 'empty') contender = contenders[name]()
  else if (typeof message === 'number') await contender.fill(message)
  if (message !== 'cpu') gc()
  const { user, system } = process.cpuUsage()
  process.send(user + system)
})
process.on('disconnect', () => process.exit())
