import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { hasPostgres, startPostgres } from './postgres.ts'
import { scratchFolder } from './programs.ts'
import { hasRedis, startRedis } from './redis.ts'

export interface Backend {
  url: string
  stop(): Promise<unknown>
  /** SQLite has no process of its own to kill. */
  kill?(): Promise<void>
  restart?(): Promise<void>
}

async function startSqlite(): Promise<Backend> {
  const folder = scratchFolder('sqlite')
  return { url: `sqlite:${join(folder, 'keys.db')}`, stop: async () => rmSync(folder, { recursive: true }) }
}

/** The stores that outlive a process, each set up as the docs advise. */
export const durableBackends: { name: string; available: boolean; start(): Promise<Backend> }[] = [
  { name: 'SQLite', available: true, start: startSqlite },
  { name: 'PostgreSQL', available: hasPostgres(), start: () => startPostgres() },
  { name: 'Redis', available: hasRedis(), start: () => startRedis() },
]

/** For tests that are not about a slow store, on a machine that may be slow. */
export const PATIENT = { storeTimeoutMs: 30_000, onError() {} }
