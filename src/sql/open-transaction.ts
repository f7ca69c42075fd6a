import { isConflict, sqlState, TransactionEnded } from './errors.ts'
import type { Database, Isolation, Query } from './port.ts'

/** A transaction that has begun, and waits for `commit` or `rollback`. */
export interface OpenTransaction {
  /** The library's own transaction object. */
  readonly client: object
  readonly query: Query
  /** The error of a statement that lost a race, whether or not the work let it through. */
  readonly conflict: unknown
  /** PostgreSQL answers the COMMIT of a failed transaction with no error, so run a statement just before this. */
  commit(): Promise<void>
  /** Never rejects, and undoes nothing after `commit`. */
  rollback(): Promise<void>
}

const ROLLED_BACK = new Error('The transaction was rolled back')
/** It has no `cause`, which would pass for the server's refusal: a savepoint may have saved the transaction. */
const unconfirmed = (code: string) =>
  new Error(
    `A statement that nobody waited for failed (${code}) just before the commit, which may have been rolled back. ` +
      'Finish all queries before you return or answer.',
  )
const ignore = () => {}
const queries = new WeakMap<object, Query>()

/** How to query in `client`, if it is a transaction that `begin` has handed out. */
export const queryIn = (client: object): Query | undefined => queries.get(client)

/** Libraries take a transaction's work as a callback. This holds that callback open, for work that is not one. */
export function begin(database: Database, isolation: Isolation | undefined): Promise<OpenTransaction> {
  return new Promise((begun, failed) => {
    let conflict: unknown
    let failedSinceOurs: string | undefined
    const onFailure = (error: unknown) => {
      if (isConflict(error)) conflict = error
      failedSinceOurs ??= sqlState(error)
    }
    const work = (client: object, query: Query) =>
      new Promise<void>((commit, abort) => {
        let open = true
        queries.set(client, query)
        begun({
          client,
          query(text, values) {
            if (!open) return Promise.reject(new TransactionEnded())
            failedSinceOurs = undefined
            return query(text, values)
          },
          get conflict() {
            return conflict
          },
          async commit() {
            open = false
            commit()
            await ended
            if (failedSinceOurs) throw unconfirmed(failedSinceOurs)
          },
          rollback() {
            open = false
            abort(ROLLED_BACK)
            return ended.then(ignore, ignore)
          },
        })
      })
    const ended = database.transact({ isolation, onFailure, work })
    ended.catch(failed)
  })
}
