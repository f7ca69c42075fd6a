import type { ReadyStore } from '../idempotency/store.ts'
import { postgresStore } from './postgres.ts'
import { redisStore } from './redis.ts'
import { sqliteStore } from './sqlite.ts'

export interface OpenStore {
  store: ReadyStore
  close(): Promise<void>
}

export interface OpenOptions {
  allowLoss?: boolean
  /** Told when a connection breaks. Drivers reconnect by themselves. */
  onError?(error: unknown): void
}

const CONNECT_TIMEOUT_MS = 2000
const QUERY_TIMEOUT_MS = 30_000
const REOPEN_GAP_MS = 500

/** Opens the store at a `sqlite:`, `postgres:` or `redis:` URL. A server that is down is not an error yet. */
export async function openStore(url: string, { allowLoss, onError = () => {} }: OpenOptions = {}): Promise<OpenStore> {
  if (url.startsWith('sqlite:')) {
    const { default: Database } = await import('libsql').catch(explainMissing('libsql'))
    const db = new Database(url.slice('sqlite:'.length))
    return { store: sqliteStore(db), close: async () => void db.close() }
  }

  if (/^postgres(ql)?:\/\//.test(url)) {
    const { default: pg } = await import('pg').catch(explainMissing('pg'))
    const pool = new pg.Pool({
      connectionString: url,
      connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
      query_timeout: QUERY_TIMEOUT_MS,
    })
    return { store: postgresStore(pool.on('error', onError)), close: () => pool.end() }
  }

  if (/^rediss?:\/\//.test(url)) return followPrimary(() => openRedis(url, allowLoss, onError))

  // Not quoted: it may hold a password.
  throw new TypeError('A store must be sqlite:FILE, postgres://… or redis://…')
}

async function openRedis(url: string, allowLoss: boolean | undefined, onError: (error: unknown) => void) {
  const { createClient } = await import('redis').catch(explainMissing('redis'))
  const reconnectStrategy = (tries: number) => Math.random() * Math.min(500, 25 * 2 ** tries)
  const client = createClient({ url, socket: { connectTimeout: CONNECT_TIMEOUT_MS, reconnectStrategy } })
  await new Promise((tried) => {
    setTimeout(tried, CONNECT_TIMEOUT_MS).unref()
    client.on('error', onError).once('error', tried).connect().then(tried, tried)
  })
  return { store: redisStore(client, { allowLoss }), close: async () => client.destroy() }
}

/**
 * In a failover the old primary becomes a replica and keeps its connections, while its name moves to the new primary.
 * So a write that is refused as READONLY opens the store afresh.
 */
async function followPrimary(open: () => Promise<OpenStore>): Promise<OpenStore> {
  let current = await open()
  let reopening: Promise<void> | undefined
  let reopenAt = 0

  async function reopen() {
    const old = current
    current = await open()
    await old.close()
    reopenAt = performance.now() + REOPEN_GAP_MS
    reopening = undefined
  }

  const watch = <T>(answer: Promise<T>) =>
    answer.catch((error) => {
      if (/\bREADONLY\b/.test(error?.message) && performance.now() >= reopenAt) reopening ??= reopen()
      throw error
    })

  return {
    store: {
      claim: (...args) => watch(current.store.claim(...args)),
      renew: (...args) => watch(current.store.renew(...args)),
      finish: (...args) => watch(current.store.finish(...args)),
      release: (...args) => watch(current.store.release(...args)),
      read: (id) => current.store.read(id),
      unknown: () => current.store.unknown(),
      ready: () => current.store.ready(),
    },
    async close() {
      await reopening
      reopenAt = Infinity
      await current.close()
    },
  }
}

export const explainMissing = (driver: string) => (cause: NodeJS.ErrnoException) => {
  if (cause.code !== 'ERR_MODULE_NOT_FOUND') throw cause
  throw new Error(`This store needs the ${driver} package. Install it beside stormless: npm install ${driver}`)
}
