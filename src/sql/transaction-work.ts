import { timeoutError } from '../base/abort.ts'
import { type Backoff, fullJitter } from '../engine/backoff.ts'
import type { RetryOn } from '../engine/options.ts'
import type { Attempt, CallEnd, Work } from '../engine/work.ts'
import { classifyError } from '../failures/classify-error.ts'
import { failAttempt } from '../failures/judge.ts'
import { errorOf } from '../failures/retry-error.ts'
import { runIn } from '../scope/context.ts'
import { BROKEN, type Failure, TIMED_OUT } from '../scope/failure.ts'
import { Scope } from '../scope/scope.ts'
import type { Write } from '../scope/verdict.ts'
import { isConflict, sqlState, wasRefused } from './errors.ts'
import { begin, type OpenTransaction } from './open-transaction.ts'
import type { Database, Isolation } from './port.ts'

interface TransactionJob<T> {
  database: Database
  isolation: Isolation | undefined
  retryOn: RetryOn | undefined
  run(client: object): T | PromiseLike<T>
  resolve(value: T): void
  reject(error: unknown): void
}

const COMMIT: Write = { safety: 'unsafe' }
const LOST_RACE: Failure = { kind: 'conflict', outcome: 'failed', isRoutine: true }
const IN_FAILED_TRANSACTION = '25P02'

/** The winner of a race is done in milliseconds, so its losers wait far less than for an outage. */
export const conflictBackoff = fullJitter({ baseMs: 10, capMs: 1000 })
const outageBackoff = fullJitter()

// It never lengthens a timeout that the role or the connection has. 0 there means none.
const LIMIT_STATEMENTS = `SELECT set_config('statement_timeout', least(
  nullif(extract(epoch FROM current_setting('statement_timeout')::interval) * 1000, 0), $1::text::float8, 2147483647
)::integer::text, true)`

/** A transaction, as work for the loop. Up to its COMMIT it has changed nothing, and is as safe to repeat as a read. */
export class TransactionWork<T> implements Work<T> {
  readonly safety = 'safe'
  readonly #job: TransactionJob<T>
  #current: { attempt: Attempt<T>; begun: Promise<OpenTransaction>; committing: boolean } | undefined
  #racesLost = 0
  /** The work's own error, thrown after a call inside failed fast. It is never wrapped. */
  #ownError: unknown

  constructor(job: TransactionJob<T>) {
    this.#job = job
  }

  readonly backoff: Backoff = (failed) =>
    this.#racesLost > 0 ? conflictBackoff({ ...failed, attempt: this.#racesLost }) : outageBackoff(failed)

  get unsent(): boolean {
    return !!this.#current?.attempt.abandoned && !this.#current.committing
  }

  async send(attempt: Attempt<T>): Promise<void> {
    const current = { attempt, begun: begin(this.#job.database, this.#job.isolation), committing: false }
    this.#current = current
    let open: OpenTransaction | undefined
    try {
      open = await current.begun
      const value = await this.#run(attempt, open)
      const objection = attempt.scope.objectionTo(COMMIT)
      if (objection) throw new Error(objection)
      checkInTime(attempt)
      current.committing = true
      await commit(open, attempt.scope)
      attempt.answer(value)
    } catch (error) {
      await open?.rollback()
      if (current.committing && !wasRefused(error)) attempt.fail(error, BROKEN)
      else this.#fail(attempt, error, open?.conflict)
    }
  }

  /** Frees its locks now, though the work may run on. Its slot stands for the connection, so that is kept until then. */
  abandon(attempt: Attempt<T>): void {
    const permit = attempt.takePermit()
    const free = () => permit?.release(attempt.scope.clock.now())
    this.#current?.begun.then((open) => open.rollback()).then(free, free)
  }

  resolve(value: T): void {
    this.#job.resolve(value)
  }

  reject(error: unknown, end: CallEnd): void {
    this.#job.reject(error !== undefined && error === this.#ownError ? error : errorOf(error, end))
  }

  async #run(attempt: Attempt<T>, open: OpenTransaction): Promise<T> {
    await open.query(LIMIT_STATEMENTS, [`${Math.ceil(attempt.remainingMs) + 1}`])
    checkInTime(attempt)
    const inside = new Scope(attempt.scope, attempt.scope.clock, Infinity, 'always')
    try {
      const value = await runIn(inside, () => this.#job.run(open.client))
      // This also finds a dead connection while that is still safe to retry.
      await open.query('SELECT 1').catch(explainFailed)
      return value
    } finally {
      inside.close()
    }
  }

  #fail(attempt: Attempt<T>, error: unknown, conflict: unknown): void {
    const lostRace = !!conflict || isConflict(error)
    this.#racesLost = lostRace ? this.#racesLost + 1 : 0
    // The database stops a statement at the deadline too, and its word may come before our timer's.
    const known = lostRace ? LOST_RACE : attempt.remainingMs === 0 ? TIMED_OUT : classifyError(error)
    const failure = known ?? attempt.scope.failureBelow
    if (failure !== known) this.#ownError = error
    // Whatever broke, the transaction was rolled back.
    const undone = failure?.outcome === 'unknown' ? { ...failure, outcome: 'failed' as const } : failure
    failAttempt(attempt, error, this.#job.retryOn, undone)
  }
}

/** After a stall of the process, the deadline may have passed before its timer has run. */
function checkInTime({ abandoned, remainingMs }: Attempt<unknown>): void {
  if (abandoned || remainingMs === 0) throw timeoutError()
}

/** Counts as a write from the moment that it leaves, unless the server turns it down. */
async function commit(open: OpenTransaction, scope: Scope): Promise<void> {
  scope.countInFlight(1)
  scope.countWrite(COMMIT)
  try {
    await open.commit()
  } catch (error) {
    if (wasRefused(error)) scope.countWrite(COMMIT, -1)
    throw error
  } finally {
    scope.countInFlight(-1)
  }
}

function explainFailed(error: unknown): never {
  if (sqlState(error) !== IN_FAILED_TRANSACTION) throw error
  throw new Error(
    'A statement failed and its error was caught, so nothing was committed. To go on after an error, nest a transaction.',
    { cause: error },
  )
}
