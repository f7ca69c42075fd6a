import { isConflict, TransactionEnded } from './errors.ts'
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
const ignore = () => {}
const queries = new WeakMap<object, Query>()

/** How to query in `client`, if it is a transaction that `begin` has handed out. */
export const queryIn = (client: object): Query | undefined => queries.get(client)

/** Libraries take a transaction's work as a callback. This holds that callback open, for work that is not one. */
export function begin(database: Database, isolation: Isolation | undefined): Promise<OpenTransaction> {
  return new Promise((begun, failed) => {
    let conflict: unknown
    const onFailure = (error: unknown) => {
      if (isConflict(error)) conflict = error
    }
    const work = (client: object, query: Query) =>
      new Promise<void>((commit, abort) => {
        let open = true
        queries.set(client, query)
        begun({
          client,
          query: (text, values) => (open ? query(text, values) : Promise.reject(new TransactionEnded())),
          get conflict() {
            return conflict
          },
          async commit() {
            open = false
            commit()
            await ended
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
