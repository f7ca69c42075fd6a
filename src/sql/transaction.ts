import { checkOptions, checkWork } from '../base/check.ts'
import { CALL_RULES, type CallOptions } from '../clients/policy/policy.ts'
import { createCall } from '../engine/call.ts'
import { Dependency } from '../engine/dependency.ts'
import { POLICY_RULES, type PolicyOptions, resolveOptions } from '../engine/options.ts'
import { currentScope } from '../scope/context.ts'
import { databaseOf, type SqlLibrary, type TransactionOf } from './database.ts'
import { queryIn } from './open-transaction.ts'
import { type Database, ISOLATION, type Isolation } from './port.ts'
import { inSavepoint } from './savepoint.ts'
import { TransactionWork } from './transaction-work.ts'

export interface TransactionOptions
  extends CallOptions,
    Pick<PolicyOptions, 'name' | 'deadlineMs' | 'attempts' | 'layer' | 'retryOn' | 'onEvent'> {
  /** Default: the database's, which is `read committed` unless it was changed. */
  isolation?: Isolation
}

const { name, deadlineMs, attempts, layer, retryOn, onEvent } = POLICY_RULES
const RULES = { isolation: ISOLATION, name, deadlineMs, attempts, layer, retryOn, onEvent, ...CALL_RULES }

const NAME = 'transaction'
/** PostgreSQL's default `max_connections`, for a library that does not tell the size of its pool. */
const LARGEST_LIKELY_POOL = 100

const known = new WeakMap<object, { database: Database; dependency: Dependency }>()

/** Each database has its own budget and queue. No breaker: the work also fails for causes that are not the database's. */
function lookUp(db: object) {
  let found = known.get(db)
  if (!found) {
    const database = databaseOf(NAME, db)
    const concurrency = database.poolSize ?? LARGEST_LIKELY_POOL
    found = { database, dependency: new Dependency(resolveOptions({ name: NAME, breaker: false, concurrency })) }
    known.set(db, found)
  }
  return found
}

/**
 * Runs `work` in a PostgreSQL transaction, and runs it again if that loses a race or its connection. A commit that may
 * have happened is never repeated. Given a transaction in place of `db`, it makes a savepoint.
 *
 * @example
 * await transaction(db, (tx) => transfer(tx, from, to, cents), { isolation: 'serializable' })
 */
export function transaction<Db extends SqlLibrary, T>(
  db: Db,
  work: (tx: TransactionOf<Db>) => T | PromiseLike<T>,
  options: TransactionOptions = {},
): Promise<T> {
  return new Promise((resolve, reject) => {
    checkWork(work)
    checkOptions(options, RULES)
    const run = work as (tx: object) => T | PromiseLike<T>
    const outer = queryIn(db)
    if (outer) return resolve(inSavepoint(outer, () => run(db)))

    const { database, dependency } = lookUp(db)
    const { isolation, signal, name = NAME, ...policy } = options
    const job = new TransactionWork({ database, isolation, retryOn: policy.retryOn, run, resolve, reject })
    createCall(dependency, resolveOptions({ ...policy, name, backoff: job.backoff }), job, currentScope()).start(signal)
  })
}
