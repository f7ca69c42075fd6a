import { Cluster, Redis } from 'ioredis'
import Database from 'libsql'
import pg from 'pg'
import { createClient, createCluster } from 'redis'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { hasPgBouncer, hasPostgres, startPgBouncer, startPostgres } from '../../test/support/postgres.ts'
import { hasRedis, hasValkey, startRedis, startRedisCluster } from '../../test/support/redis.ts'
import { memoryStore, postgresStore, redisStore, sqliteStore } from '../stores.ts'
import { storeConformance } from './conformance.ts'

const closers = []
afterAll(async () => {
  for (const close of closers.reverse()) await close()
})

function closing(resource, method) {
  closers.push(() => resource[method]())
  return resource
}
function shared(start) {
  let started: Promise<unknown>
  return () => (started ??= start().then((server) => closing(server, 'stop')))
}

const postgres = shared(startPostgres)
const redis = shared(startRedis)
const cluster = shared(startRedisCluster)
const onPostgres = ({ url }) => postgresStore(closing(new pg.Pool({ connectionString: url }), 'end'))
const onNodeRedis = async (client) => redisStore(closing(await client.connect(), 'destroy'))
const onIoRedis = (client, options?) => redisStore(closing(client, 'disconnect'), options)

const stores = [
  ['memory', true, () => memoryStore()],
  ['SQLite', true, () => sqliteStore(new Database(':memory:'))],
  ['PostgreSQL', hasPostgres(), async () => onPostgres(await postgres())],
  ['PgBouncer', hasPgBouncer(), async () => onPostgres(closing(await startPgBouncer(await postgres()), 'stop'))],
  ['Redis, node-redis', hasRedis(), async () => onNodeRedis(createClient({ url: (await redis()).url }))],
  ['Redis, RESP3', hasRedis(), async () => onNodeRedis(createClient({ url: (await redis()).url, RESP: 3 }))],
  ['Redis, ioredis', hasRedis(), async () => onIoRedis(new Redis((await redis()).url))],
  [
    'Redis, prefixed by both',
    hasRedis(),
    async () => onIoRedis(new Redis((await redis()).url, { keyPrefix: 'app:' }), { prefix: '[k*]' }),
  ],
  [
    'Valkey',
    hasValkey(),
    async () => onNodeRedis(createClient({ url: closing(await startRedis({ flavour: 'valkey' }), 'stop').url })),
  ],
  [
    'Redis Cluster, node-redis',
    hasRedis(),
    async () => onNodeRedis(createCluster({ rootNodes: [{ url: (await cluster()).nodes[0].url }] })),
  ],
  ['Redis Cluster, ioredis', hasRedis(), async () => onIoRedis(new Cluster([(await cluster()).nodes[0].url]))],
]

for (const [name, available, open] of stores) {
  describe.skipIf(!available)(name, () => {
    let store
    beforeAll(async () => {
      store = await open()
    })
    for (const check of storeConformance) test(check.name, () => check.run(store))
  })
}

test.each([
  [
    'checks, then writes',
    (real) => ({ claim: async (id, c) => (await real.read(id)) ?? real.claim(id, c).then(() => c) }),
  ],
  ['lets anyone release', (real) => ({ release: async (id) => real.release(id, (await real.read(id))?.owner) })],
  [
    'lets anyone replace',
    (real) => ({ claim: async (id, c) => real.claim(id, { ...c, replacing: (await real.read(id))?.owner }) }),
  ],
  ['lists nothing', () => ({ unknown: async () => [] })],
])('the suite fails a store that %s', async (_, breakIt) => {
  const real = memoryStore()
  const broken = { ...real, ...breakIt(real) }
  await expect(Promise.all(storeConformance.map(({ run }) => run(broken)))).rejects.toThrow()
})
