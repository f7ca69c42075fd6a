import type { Query } from './port.ts'

// Savepoints of one name form a stack, which is how nested transactions begin and end.
export const SAVEPOINT = 'SAVEPOINT stormless'
export const RELEASE = `RELEASE ${SAVEPOINT}`
export const ROLLBACK_TO = `ROLLBACK TO ${SAVEPOINT}`

/** Runs `work` inside an open transaction. If it throws, only its own writes are undone. */
export async function inSavepoint<T>(query: Query, work: () => T | PromiseLike<T>): Promise<T> {
  await query(SAVEPOINT)
  try {
    const value = await work()
    await query(RELEASE)
    return value
  } catch (error) {
    // If this fails too, so will the commit, and the work's error is the one that explains it.
    await query(ROLLBACK_TO)
      .then(() => query(RELEASE))
      .catch(() => {})
    throw error
  }
}
