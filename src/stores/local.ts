import type { KeyRecord, ReadyStore } from '../idempotency/store.ts'

export interface Row {
  owner: string
  value: string
  finished: boolean
  /** When the lease runs out or, once finished, when the record expires. Milliseconds since 1970. */
  until: number
}

/** Rows on this machine, which can be read and written without waiting. */
export interface Rows {
  get(id: string): Row | undefined
  set(id: string, row: Row): void
  delete(id: string): void
  lapsed(now: number): string[]
}

function toRecord(row: Row | undefined, now: number): KeyRecord | undefined {
  if (!row || (row.finished && row.until <= now)) return undefined
  const state = row.finished ? 'finished' : row.until > now ? 'running' : 'unknown'
  return { state, owner: row.owner, value: row.value }
}

/** The rules of a store, for memory and SQLite. `atomically` runs a step with nobody else writing. */
export function localStore(atomically: <T>(step: (rows: Rows, now: number) => T) => Promise<T>): ReadyStore {
  return {
    claim: (id, { owner, value, leaseMs, replacing }) =>
      atomically((rows, now) => {
        const found = toRecord(rows.get(id), now)
        if (found && !(found.state === 'unknown' && found.owner === replacing)) return found
        rows.set(id, { owner, value, finished: false, until: now + leaseMs })
        return { state: 'running', owner, value }
      }),
    renew: (id, owner, leaseMs) =>
      atomically((rows, now) => {
        const row = rows.get(id)
        if (row?.owner !== owner || row.finished) return false
        rows.set(id, { ...row, until: now + leaseMs })
        return true
      }),
    finish: (id, owner, value, ttlMs) =>
      atomically((rows, now) => {
        const row = rows.get(id)
        if (row?.owner !== owner) return false
        if (!row.finished) rows.set(id, { owner, value, finished: true, until: now + ttlMs })
        return true
      }),
    release: (id, owner) =>
      atomically((rows) => {
        const row = rows.get(id)
        if (row?.owner === owner && !row.finished) rows.delete(id)
      }),
    read: (id) => atomically((rows, now) => toRecord(rows.get(id), now)),
    unknown: () => atomically((rows, now) => rows.lapsed(now)),
    ready: () => atomically(() => {}),
  }
}
