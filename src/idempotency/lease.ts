import { Backlog } from './backlog.ts'
import type { KeySettings } from './options.ts'
import type { Claim, KeyRecord, SqlClient, Store, Transaction } from './store.ts'
import { within } from './within.ts'

/** `in-doubt`: the connection failed during a commit, which either happened whole or not at all. */
export type Ending = 'done' | 'rolled-back' | 'in-doubt'

/** A claim that won. None of its methods rejects. */
export interface Lease {
  transaction?: SqlClient
  finish(value: string): Promise<Ending>
  release(): Promise<void>
  /** Leaves the outcome unknown. */
  abandon(): Promise<void>
}

/** One try at a claim: the lease if it won, or else what is in the way. Rejects if the store is down. */
export type Claimed = { lease: Lease } | { lease?: undefined; record: KeyRecord | undefined }

const backlogs = new WeakMap<Store, Backlog>()

function backlogOf(store: Store): Backlog {
  const backlog = backlogs.get(store) ?? new Backlog()
  backlogs.set(store, backlog)
  return backlog
}

const ignore = () => {}

export async function claimWithLease(settings: KeySettings, id: string, claim: Claim): Promise<Claimed> {
  const { store, storeTimeoutMs, leaseMs, ttlMs, onError } = settings
  const { owner } = claim
  const release = () => store.release(id, owner)
  const abandon = () => store.renew(id, owner, 0)

  const claiming = store.claim(id, claim)
  const record = await within(storeTimeoutMs, claiming).catch((error) => {
    // The claim may land all the same, and would leave an unknown outcome for work that never began.
    // One that took the place of an unknown outcome must leave it unknown.
    const undo = claim.replacing ? abandon : release
    const undoLater = () => backlogOf(store).add(undo, { urgent: false })
    claiming.then(
      (late) => late?.owner === owner && undo().catch(undoLater),
      (failure) => failure?.code !== 'ECONNREFUSED' && undoLater(),
    )
    throw error
  })
  if (record?.owner !== owner) return { record }

  const stopRenewing = heartbeat(settings, () => store.renew(id, owner, leaseMs), ignore)

  /** Waits for the store briefly. After that the caller gets its answer, and the write is tried in the background. */
  async function end(write: () => Promise<unknown>) {
    try {
      await within(storeTimeoutMs, write())
      stopRenewing()
    } catch (cause) {
      onError(new Error(`The outcome of key ${id} is not recorded yet; still trying`, { cause }))
      backlogOf(store)
        .add(write, { urgent: true })
        .then((recorded) => {
          stopRenewing()
          if (!recorded) onError(new Error(`Gave up recording key ${id}; its outcome will be unknown`))
        })
    }
  }

  async function finish(value: string) {
    if (await store.finish(id, owner, value, ttlMs)) return
    onError(new Error(`Key ${id} was settled or lost while its work ran, so the result is not recorded`))
  }

  return {
    lease: {
      finish: (value) => end(() => finish(value)).then(() => 'done'),
      release: () => end(release),
      abandon: () => end(abandon),
    },
  }
}

export async function claimInTransaction(settings: KeySettings, id: string, claim: Claim): Promise<Claimed> {
  const { store, storeTimeoutMs, leaseMs, ttlMs, onError } = settings
  const beginning = store.begin?.(leaseMs) as Promise<Transaction>
  const claiming = beginning.then((transaction) => transaction.claim(id, claim))
  const record = await within(storeTimeoutMs, claiming).catch((error) => {
    beginning.then((transaction) => transaction.rollback(), ignore)
    throw error
  })
  const transaction = await beginning
  const rollback = () => within(storeTimeoutMs, transaction.rollback()).catch(onError)
  if (record?.owner !== claim.owner) {
    await rollback()
    return { record }
  }

  const stopKeepingAlive = heartbeat(settings, () => transaction.keepAlive(), rollback)
  function release() {
    stopKeepingAlive()
    return rollback()
  }

  return {
    lease: {
      transaction: transaction.client,
      release,
      abandon: release,
      async finish(value) {
        stopKeepingAlive()
        try {
          // The commit also runs the handler's deferred triggers, so it has longer than a store's own write.
          const committing = transaction.commit(id, claim.owner, value, ttlMs)
          if (await within(Math.max(leaseMs, storeTimeoutMs), committing)) return 'done'
          onError(new Error(`The transaction of key ${id} had failed or ended before its work did; nothing is kept`))
          return 'rolled-back'
        } catch (error) {
          onError(error)
          return 'in-doubt'
        }
      },
    },
  }
}

/** Beats three times a lease, so one may be lost. Work that never ends would otherwise hold its key for ever. */
function heartbeat({ leaseMs, maxRunMs, onError }: KeySettings, beat: () => Promise<unknown>, overdue: () => void) {
  const stopAt = performance.now() + maxRunMs
  const timer = setInterval(() => {
    if (performance.now() < stopAt) return beat().catch(ignore)
    clearInterval(timer)
    onError(new Error(`Keyed work has not ended within maxRunMs (${maxRunMs}), and is taken for dead`))
    return overdue()
  }, leaseMs / 3).unref()
  return () => clearInterval(timer)
}
