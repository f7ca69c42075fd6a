import { BOOLEAN, checkOptions, TEXT } from '../base/check.ts'
import type { KeyRecord, ReadyStore } from '../idempotency/store.ts'
import { checkClient, LUA_NOW, primaries, type RedisClient, script } from './redis-client.ts'
import { checkDurable } from './redis-durability.ts'
import { untilDone } from './upkeep.ts'

export interface RedisStoreOptions {
  /** Put before every key. Default `stormless:key:`. */
  prefix?: string
  /** Accepts a server that may lose keys in a crash, and with them that work was done. Eviction is still refused. */
  allowLoss?: boolean
}

// An unfinished record is a hash. A finished one is the string "OWNER VALUE" with an expiry, which takes less memory
// and lets SCAN pass over it by type.
const LOAD = `local key, state, owner, value = KEYS[1]
local kind = redis.call('TYPE', key).ok
if kind == 'string' then return redis.call('GET', key) end
${LUA_NOW}
if kind == 'hash' then
  local fields = redis.call('HMGET', key, 'until', 'owner', 'value')
  state, owner, value = tonumber(fields[1]) > now and 'running' or 'unknown', fields[2], fields[3]
end`

type Loaded = string | [KeyRecord['state'], string, string] | []

// On a finished record, pcall gives an error, which equals no owner.
const HOLDS = `redis.pcall('HGET', KEYS[1], 'owner') == ARGV[1]`

const read = script<Loaded>(`${LOAD}
return {state, owner, value}`)

const claim = script<Loaded>(`${LOAD}
if state and not (state == 'unknown' and owner == ARGV[4]) then return {state, owner, value} end
redis.call('HSET', key, 'owner', ARGV[1], 'value', ARGV[2], 'until', now + ARGV[3])
return {}`)

const renew = script<number>(`if not (${HOLDS}) then return 0 end
${LUA_NOW}
redis.call('HSET', KEYS[1], 'until', now + ARGV[2])
return 1`)

const finish = script<number>(`if ${HOLDS} then
  redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
  return 1
end
return redis.pcall('GETRANGE', KEYS[1], 0, #ARGV[1]) == ARGV[1] .. ' ' and 1 or 0`)

const release = script<number>(`return ${HOLDS} and redis.call('DEL', KEYS[1]) or 0`)

const scanUnfinished = script<[string, string[]]>(
  `return redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000, 'TYPE', 'hash')`,
)

function toRecord(loaded: Loaded): KeyRecord | undefined {
  if (typeof loaded === 'string') {
    const space = loaded.indexOf(' ')
    return { state: 'finished', owner: loaded.slice(0, space), value: loaded.slice(space + 1) }
  }
  return loaded.length === 3 ? { state: loaded[0], owner: loaded[1], value: loaded[2] } : undefined
}

/**
 * Keeps keys in Redis 6 or later, Valkey or Redis Cluster. It refuses a server that may forget them.
 *
 * @example
 * const store = redisStore(await createClient({ url }).on('error', console.error).connect())
 * await store.ready()
 */
export function redisStore(client: RedisClient, options: RedisStoreOptions = {}): ReadyStore {
  checkClient('redisStore', client)
  checkOptions(options, { prefix: TEXT, allowLoss: BOOLEAN })
  const { prefix = 'stormless:key:', allowLoss = false } = options
  const ready = untilDone(async () => {
    for (const server of await primaries(client)) await checkDurable(server, allowLoss)
  })

  const store: ReadyStore = {
    ready,
    async claim(id, { owner, value, leaseMs, replacing = '' }) {
      await ready()
      const found = await claim(client, [prefix + id], [owner, value, `${leaseMs}`, replacing])
      return toRecord(found) ?? { state: 'running', owner, value }
    },
    renew: (id, owner, leaseMs) => renew(client, [prefix + id], [owner, `${leaseMs}`]).then(isOne),
    finish: (id, owner, value, ttlMs) =>
      finish(client, [prefix + id], [owner, `${owner} ${value}`, `${ttlMs}`]).then(isOne),
    release: (id, owner) => release(client, [prefix + id], [owner]).then(() => {}),
    read: (id) => read(client, [prefix + id], []).then(toRecord),
    async unknown() {
      const ids = new Set<string>()
      for await (const id of unfinishedIds(client, prefix)) {
        if ((await store.read(id))?.state === 'unknown') ids.add(id)
      }
      return [...ids]
    },
  }
  return store
}

const isOne = (reply: number) => Number(reply) === 1

async function* unfinishedIds(client: RedisClient, prefix: string): AsyncIterable<string> {
  // The driver may put a prefix of its own in front of ours.
  const pattern = `*${prefix.replace(/[\\*?[\]]/g, '\\$&')}*`
  for (const server of await primaries(client)) {
    let cursor = '0'
    do {
      const [next, keys] = await scanUnfinished(server, [], [cursor, pattern])
      yield* keys.map((key) => key.slice(key.indexOf(prefix) + prefix.length))
      cursor = next
    } while (cursor !== '0')
  }
}
