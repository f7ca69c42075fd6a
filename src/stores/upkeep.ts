export interface SweepOptions {
  /** How often expired records are deleted. Default 60 000. */
  sweepMs?: number
}

/** Records deleted at a time, so that no sweep holds a lock for long. */
export const SWEEP_BATCH = 1000

/**
 * Returns a function to call on each use of a store. Sweeping starts with the first use, so that short-lived processes
 * do their share, and stops on an error until the next use, so that a closed database is left alone.
 */
export function sweeper(deleteExpired: () => Promise<number>, sweepMs = 60_000): () => void {
  let active = false
  const sweep = () =>
    deleteExpired().then(
      (deleted) => setTimeout(sweep, deleted >= SWEEP_BATCH ? 0 : sweepMs).unref(),
      () => setTimeout(() => (active = false), sweepMs).unref(),
    )
  return () => {
    if (active) return
    active = true
    sweep()
  }
}

/** Shares one run of `prepare` among all callers, and runs it again only after it has failed. */
export function untilDone(prepare: () => Promise<void>): () => Promise<void> {
  let running: Promise<void> | undefined
  return () => {
    running ??= prepare().catch((error) => {
      running = undefined
      throw error
    })
    return running
  }
}

/** A table's name cannot be a query parameter, so only names that need no quoting are taken. */
export function tableName(name = 'stormless_keys'): string {
  if (/^[a-z_][a-z0-9_]{0,49}$/.test(name)) return name
  throw new TypeError(`table must be up to 50 lower-case letters, digits and underscores, not ${JSON.stringify(name)}`)
}
