import { randomUUID } from 'node:crypto'
import { classifyError } from '../failures/classify-error.ts'
import { currentRequest } from '../guard/current.ts'
import { innerScope, runIn, timeLeft } from '../scope/context.ts'
import type { Scope } from '../scope/scope.ts'
import type { TransactionOf } from '../sql/database.ts'
import type { SqlClient } from '../sql/libraries/pg.ts'
import { type Claimed, claimWithLease, type Ending, type Lease } from './lease.ts'
import type { KeySettings } from './options.ts'
import { decode, deriveKey, encode, idOf, type Result, type Started } from './record.ts'
import { linkTo } from './store-link.ts'
import { claimInTransaction } from './transaction-lease.ts'

declare global {
  namespace Stormless {
    /**
     * Declare `db` here to give `req.idempotency.transaction` that library's type.
     *
     * @example
     * declare global { namespace Stormless { interface Register { db: typeof prisma } } }
     */
    interface Register {}
  }
}

type RegisteredTransaction = Stormless.Register extends { db: infer Db } ? TransactionOf<Db> : SqlClient

/** Given to work that runs under a key. */
export interface KeyHandle<Tx = unknown> {
  key: string
  /** A key for one of this work's own outgoing writes. A rerun gets the same one. */
  deriveKey(step: string): string
  /** Says that nothing has happened, so the result is not kept and the key can be used again. */
  release(): void
  /** With `transaction: true`: the store's library's own transaction, which commits together with the key's record. */
  readonly transaction: unknown extends Tx ? RegisteredTransaction : Tx
}

/** Work whose process died, or stalled, before its result was recorded. */
export interface UnknownOutcome extends Pick<Started, 'key' | 'request'> {
  id: string
  startedAt: Date
  /** The keys that the work would have sent to others. */
  deriveKey(step: string): string
}

export interface KeyedWork {
  scope: string
  key: string
  fingerprint: string
  request?: string
  /** What became of an earlier run: its result, `'rerun'` if it had no effect, or undefined if nobody knows. */
  reconcile?(outcome: UnknownOutcome): Promise<Result | 'rerun' | undefined>
}

export type KeyRefusal = 'running' | 'mismatch' | 'outcome-unknown' | 'store-down'

export type KeyDecision =
  | { kind: 'run'; run: KeyedRun }
  | { kind: 'replay'; result: Result }
  | { kind: 'refused'; reason: KeyRefusal; cause?: unknown }

export function unknownOutcome(id: string, { key, request, at }: Started): UnknownOutcome {
  return { id, key, request, startedAt: new Date(at), deriveKey: (step) => deriveKey(id, step) }
}

/** Decides whether work may run under its key. Never rejects. */
export async function admit(settings: KeySettings, work: KeyedWork): Promise<KeyDecision> {
  const { key, fingerprint, request } = work
  const id = idOf(work.scope, key)
  const { leaseMs, storeTimeoutMs } = settings
  const value = encode({ fingerprint, started: { key, request, at: Date.now(), leaseMs } })
  const claim = settings.transaction ? claimInTransaction : claimWithLease
  const tryClaim = (replacing = '') =>
    claim(settings, id, {
      owner: randomUUID(),
      value,
      leaseMs,
      replacing,
      giveUpAt: performance.now() + storeTimeoutMs,
    })

  try {
    const first = await claimPatiently(settings, tryClaim)
    if (first.lease) return { kind: 'run', run: new KeyedRun(settings, work, id, first.lease) }
    const { record } = first
    if (!record) return { kind: 'refused', reason: 'running' }

    const entry = decode(record.value)
    if (entry.fingerprint !== fingerprint) return { kind: 'refused', reason: 'mismatch' }
    if (entry.result) return { kind: 'replay', result: entry.result }
    if (record.state === 'running') return { kind: 'refused', reason: 'running' }

    // The record stays its first owner's until there is a verdict, so that a stalled process can still finish.
    const outcome = unknownOutcome(id, entry.started as Started)
    const verdict = work.reconcile
      ? await work.reconcile(outcome).catch(settings.onError)
      : settings.rerun && ('rerun' as const)
    if (!verdict) return { kind: 'refused', reason: 'outcome-unknown' }

    const { lease } = await tryClaim(record.owner)
    if (!lease) return { kind: 'refused', reason: 'running' }
    if (verdict === 'rerun') return { kind: 'run', run: new KeyedRun(settings, work, id, lease) }
    await lease.finish(encode({ fingerprint, result: verdict }))
    return { kind: 'replay', result: verdict }
  } catch (cause) {
    settings.onError(cause)
    return { kind: 'refused', reason: 'store-down', cause }
  }
}

/** Long enough for a driver to reconnect, and for a missed renewal to be tried again. */
const COMEBACK_MS = 3000
const LOOK_EVERY_MS = 200

/**
 * A lease also runs out when the store is away, and then its owner is alive and about to renew it. So a record counts as
 * unknown only once the store has been answering for a while. If that is not yet so, this waits and looks again.
 */
async function claimPatiently(settings: KeySettings, tryClaim: () => Promise<Claimed>): Promise<Claimed> {
  const link = linkTo(settings.store)
  let since = Infinity
  for (;;) {
    const claimed = await tryClaim()
    link.heard(settings)
    if (claimed.lease || claimed.record?.state !== 'unknown') return claimed
    const { leaseMs = settings.leaseMs } = decode(claimed.record.value).started as Started
    since = Math.min(since, link.answeringSince)
    const waitMs = since + Math.min(COMEBACK_MS, 3 * leaseMs) - performance.now()
    if (waitMs <= 0) return claimed
    if (waitMs > timeLeft()) return { record: { ...claimed.record, state: 'running' } }
    await new Promise((resume) => setTimeout(resume, Math.min(waitMs, LOOK_EVERY_MS)))
  }
}

/** Work that holds its key. It must be ended by one call of `settle`, `cancel` or `abandon`. */
export class KeyedRun {
  readonly handle: KeyHandle
  readonly #forgetsFailures: boolean
  readonly #lease: Lease
  readonly #fingerprint: string
  /** Hears how the calls that the work makes turn out. */
  readonly #scope: Scope
  readonly #ownScope: Scope | undefined
  #released = false

  constructor(settings: KeySettings, work: KeyedWork, id: string, lease: Lease) {
    // The result is recorded, so it must be the work's own and not the mark of one impatient caller.
    const request = currentRequest()
    request?.lift()
    // A guarded handler has its request's scope, which also reaches listeners on the request.
    const scope = (work.request && request) || innerScope(Infinity)
    this.#scope = scope
    this.#ownScope = scope === request ? undefined : scope
    this.#lease = lease
    this.#fingerprint = work.fingerprint
    this.#forgetsFailures = settings.rerun || settings.transaction
    this.handle = {
      key: work.key,
      deriveKey(step) {
        const derived = deriveKey(id, step)
        request?.trustKey(derived)
        scope.trustKey(derived)
        return derived
      },
      release: () => {
        this.#released = true
      },
      transaction: (lease.transaction?.client ?? NO_TRANSACTION) as RegisteredTransaction,
    }
  }

  /** Runs the work, in a scope where its calls are seen. */
  within<T>(work: () => T): T {
    return this.#ownScope ? runIn(this.#ownScope, work) : work()
  }

  /** Whether a result would be recorded, rather than the key freed. */
  keeps(failed: boolean): boolean {
    return !this.#released && !(failed && this.#forgetsFailures)
  }

  /** `error` is what failed work threw, if that was seen. */
  async settle(result: Result, failed: boolean, error?: unknown): Promise<Ending> {
    const ending = await this.#record(result, failed, error)
    this.#ownScope?.close()
    // A conflict invites another run at once, which would repeat a write made outside the transaction.
    return ending === 'conflict' && this.#scope.wouldRepeatWrite ? 'rolled-back' : ending
  }

  #record(result: Result, failed: boolean, error: unknown): Promise<Ending> {
    if (!this.keeps(failed)) {
      return this.cancel().then(() => (failed && this.#lease.transaction?.conflict ? 'conflict' : 'done'))
    }
    // Recorded as a failure, it would be forgotten, though it may have taken effect and needs a person to look.
    if (failed && (this.#scope.isInDoubt || mayHaveWritten(error))) {
      return this.abandon().then(() => 'done')
    }
    return this.#lease.finish(encode({ fingerprint: this.#fingerprint, result }))
  }

  /** Frees the key: the work never began. */
  cancel(): Promise<void> {
    return this.#lease.release()
  }

  /** The work may or may not have happened. */
  abandon(): Promise<void> {
    return this.#lease.abandon()
  }
}

/** A call that we did not see may have been a write. One of ours that could be repeated was not. */
function mayHaveWritten(error: unknown): boolean {
  const { outcome, verdict = 'never' } = classifyError(error) ?? {}
  return outcome === 'unknown' && verdict === 'never'
}

const NO_TRANSACTION: SqlClient = {
  query: () => Promise.reject(new TypeError('This key has no transaction. Pass transaction: true.')),
}
