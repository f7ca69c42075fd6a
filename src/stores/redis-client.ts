import { createHash } from 'node:crypto'

interface ScriptInput {
  keys: string[]
  arguments: string[]
}

interface NodeRedis {
  evalSha(sha: string, input: ScriptInput): Promise<unknown>
  eval(source: string, input: ScriptInput): Promise<unknown>
  isReady?: boolean
}

interface IoRedis {
  evalsha(sha: string, keyCount: number, ...args: string[]): Promise<unknown>
  eval(source: string, keyCount: number, ...args: string[]): Promise<unknown>
  status: string
}

/** A client or a cluster from node-redis or ioredis. */
export type RedisClient = NodeRedis | IoRedis

export type InspectableRedis = RedisClient & {
  info(): Promise<unknown>
} & ({ configGet(pattern: string): Promise<object> } | { config(verb: 'GET', pattern: string): Promise<object> })

interface Cluster {
  nodes?(role: 'master'): InspectableRedis[]
  masters?: unknown[]
  nodeClient(node: unknown): InspectableRedis | Promise<InspectableRedis>
}

export function checkClient(caller: string, client: RedisClient): void {
  if (typeof client?.eval !== 'function') throw new TypeError(`${caller} needs a node-redis or ioredis client`)
}

/** Both drivers queue commands without limit while they reconnect, so nothing is handed to them then. */
function checkConnected(client: RedisClient): void {
  const down = 'evalSha' in client ? client.isReady === false : ['reconnecting', 'close', 'end'].includes(client.status)
  if (down) throw Object.assign(new Error('The Redis client is not connected'), { code: 'ECONNREFUSED' })
}

/** A Lua script, which costs one round trip once the server has seen it. */
export function script<Reply>(source: string) {
  const sha = createHash('sha1').update(source).digest('hex')

  function send(client: RedisClient, cached: boolean, keys: string[], args: string[]) {
    if ('evalSha' in client) {
      const input = { keys, arguments: args }
      return cached ? client.evalSha(sha, input) : client.eval(source, input)
    }
    const input = [keys.length, ...keys, ...args] as const
    return cached ? client.evalsha(sha, ...input) : client.eval(source, ...input)
  }

  return async (client: RedisClient, keys: string[], args: string[]): Promise<Reply> => {
    checkConnected(client)
    try {
      return (await send(client, true, keys, args)) as Reply
    } catch (error) {
      if (!String(error).includes('NOSCRIPT')) throw error
      return (await send(client, false, keys, args)) as Reply
    }
  }
}

/** A client for each server that holds keys: one, or all of a cluster's primaries. */
export async function primaries(client: RedisClient): Promise<InspectableRedis[]> {
  checkConnected(client)
  const cluster = client as unknown as Cluster
  if (cluster.masters) return Promise.all(cluster.masters.map((node) => cluster.nodeClient(node)))
  if (!cluster.nodes) return [client as InspectableRedis]
  // ioredis knows a cluster's nodes only once it has connected, which any command waits for.
  await (client as InspectableRedis).info()
  return cluster.nodes('master')
}

/** Lua that sets `now` to the server's time in milliseconds. */
export const LUA_NOW = `local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)`
