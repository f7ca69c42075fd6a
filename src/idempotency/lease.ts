import { classifyError } from '../failures/classify-error.ts'
import type { KeySettings } from './options.ts'
import type { Claim, KeyRecord } from './store.ts'
import { linkTo } from './store-link.ts'
import { within } from './within.ts'

/**
 * - `conflict`: the transaction lost a race, and was rolled back.
 * - `in-doubt`: its connection failed, so it committed either whole or not at all.
 */
export type Ending = 'done' | 'rolled-back' | 'conflict' | 'in-doubt'

/** A claim that won. None of its methods rejects. */
export interface Lease {
  transaction?: { readonly client: unknown; readonly conflict: unknown }
  finish(value: string): Promise<Ending>
  release(): Promise<void>
  /** Leaves the outcome unknown. */
  abandon(): Promise<void>
}

/** One try at a claim: the lease if it won, or else what is in the way. Rejects if the store is down. */
export type Claimed = { lease: Lease } | { lease?: undefined; record: KeyRecord | undefined }

export async function claimWithLease(settings: KeySettings, id: string, claim: Required<Claim>): Promise<Claimed> {
  const { store, storeTimeoutMs, leaseMs, ttlMs, onError } = settings
  const { owner } = claim
  const link = linkTo(store)
  const release = () => store.release(id, owner)
  const abandon = () => store.renew(id, owner, 0)

  let claiming: Promise<KeyRecord | undefined> | undefined
  try {
    const record = await link.claim(settings, claim.giveUpAt, () => (claiming = store.claim(id, claim)))
    if (record?.owner !== owner) return { record }
  } catch (error) {
    // The claim may land all the same, and would leave an unknown outcome for work that never began.
    // One that took the place of an unknown outcome must leave it unknown.
    const undo = claim.replacing ? abandon : release
    const undoLater = () => link.backlog.add(undo, { urgent: false })
    const undone = claiming?.then(
      (late) => late?.owner === owner && undo().catch(undoLater),
      (failure) => classifyError(failure)?.outcome !== 'not-sent' && undoLater(),
    )
    if (undone) link.owe(undone)
    throw error
  }

  const stopRenewing = keepRenewing(settings, () => store.renew(id, owner, leaseMs))

  /** Waits for the store briefly. After that the caller gets its answer, and the write is tried in the background. */
  async function end(write: () => Promise<unknown>) {
    try {
      await within(storeTimeoutMs, write())
      stopRenewing()
    } catch (cause) {
      onError(new Error(`The outcome of key ${id} is not recorded yet; still trying`, { cause }))
      link.owe(
        link.backlog.add(write, { urgent: true }).then((recorded) => {
          stopRenewing()
          if (!recorded) onError(new Error(`Gave up recording key ${id}; its outcome will be unknown`))
        }),
      )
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
      // A renewal that landed after it would undo it.
      abandon: () =>
        within(storeTimeoutMs, stopRenewing())
          .catch(onError)
          .then(() => end(abandon)),
    },
  }
}

/** Returns a function that stops the renewals, and resolves when none is on its way. */
function keepRenewing(settings: KeySettings, renew: () => Promise<unknown>): () => Promise<unknown> {
  let stopped = false
  let missed = false
  let latest: Promise<unknown> = Promise.resolve()
  const tryAgain = async () => stopped || renew()

  // A renewal that fails goes through as soon as the store is back, before anyone takes this process for dead.
  function onMissed() {
    if (missed) return
    missed = true
    const { backlog } = linkTo(settings.store)
    backlog.add(tryAgain, { urgent: false }).then(() => (missed = false))
  }
  function stop() {
    stopped = true
    stopBeating()
    return latest
  }
  const stopBeating = heartbeat(settings, () => (latest = renew().catch(onMissed)), stop)
  return stop
}

/** Beats three times a lease, so one may be lost. Work that never ends would otherwise hold its key for ever. */
export function heartbeat({ leaseMs, maxRunMs, onError }: KeySettings, beat: () => void, overdue: () => void) {
  const stopAt = performance.now() + maxRunMs
  const timer = setInterval(() => {
    if (performance.now() < stopAt) return beat()
    clearInterval(timer)
    onError(new Error(`Keyed work has not ended within maxRunMs (${maxRunMs}), and is taken for dead`))
    return overdue()
  }, leaseMs / 3).unref()
  return () => clearInterval(timer)
}
