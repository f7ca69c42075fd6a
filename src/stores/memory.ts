import { COUNT, checkOptions } from '../base/check.ts'
import type { ReadyStore } from '../idempotency/store.ts'
import { localStore, type Row, type Rows } from './local.ts'

export interface MemoryStoreOptions {
  /** New keys are refused while this many are live. Default 10 000. */
  maxKeys?: number
}

const MIN_SWEEP_GAP_MS = 1000
const SWEEP_GAP_MS = 60_000

/**
 * Keeps keys in this process, and loses them when it ends. For tests.
 *
 * @example
 * app.use(idempotency({ store: memoryStore(), scope: 'single-tenant' }))
 */
export function memoryStore(options: MemoryStoreOptions = {}): ReadyStore {
  checkOptions(options, { maxKeys: COUNT })
  const { maxKeys = 10_000 } = options
  const map = new Map<string, Row>()
  let sweptAt = Date.now()

  const rows: Rows = {
    get: (id) => map.get(id),
    set(id, row) {
      if (map.size >= maxKeys && !map.has(id)) {
        throw new Error(`memoryStore is full with ${maxKeys} live keys. Raise maxKeys, or use a durable store.`)
      }
      map.set(id, row)
    },
    delete: (id) => map.delete(id),
    lapsed: (now) => [...map].filter(([, row]) => !row.finished && row.until <= now).map(([id]) => id),
  }

  // Swept on use rather than by a timer, which would keep a discarded store from being collected.
  return localStore(async (step) => {
    const now = Date.now()
    if (now - sweptAt >= (map.size >= maxKeys ? MIN_SWEEP_GAP_MS : SWEEP_GAP_MS)) {
      sweptAt = now
      for (const [id, row] of map) if (row.finished && row.until <= now) map.delete(id)
    }
    return step(rows, now)
  })
}
