import { AsyncLocalStorage } from 'node:async_hooks'
import type { Query } from './port.ts'

// Savepoints of one name form a stack, which is how nested transactions begin and end.
export const SAVEPOINT = 'SAVEPOINT stormless'
export const RELEASE = `RELEASE ${SAVEPOINT}`
export const ROLLBACK_TO = `ROLLBACK TO ${SAVEPOINT}`

/** For each transaction, the end of the latest savepoint at one depth. */
type Siblings = WeakMap<Query, Promise<unknown>>
const outermost: Siblings = new WeakMap()
const inside = new AsyncLocalStorage<Siblings>()

/**
 * Runs `work` inside an open transaction. If it throws, only its own writes are undone. Savepoints that begin together
 * take turns, since rolling one back undoes all that the connection has done meanwhile.
 */
export function inSavepoint<T>(query: Query, work: () => T | PromiseLike<T>): Promise<T> {
  const siblings = inside.getStore() ?? outermost
  const run = () => inside.run(new WeakMap(), runInSavepoint<T>, query, work)
  const turn = siblings.get(query)?.then(run, run) ?? run()
  siblings.set(query, turn)
  return turn
}

async function runInSavepoint<T>(query: Query, work: () => T | PromiseLike<T>): Promise<T> {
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
