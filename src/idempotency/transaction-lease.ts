import { isConflict, wasRefused } from '../sql/errors.ts'
import { type Claimed, type Ending, heartbeat } from './lease.ts'
import type { KeySettings } from './options.ts'
import type { Claim, KeyTransactions } from './store.ts'
import { linkTo } from './store-link.ts'
import { within } from './within.ts'

const ignore = () => {}

/** Claims a key inside a transaction, which the work then shares. */
export async function claimInTransaction(settings: KeySettings, id: string, claim: Required<Claim>): Promise<Claimed> {
  const { store, isolation, storeTimeoutMs, leaseMs, ttlMs, onError } = settings
  const permit = await linkTo(store).waitForConnection(settings)
  const beginning = (store.transactions as KeyTransactions<unknown>).begin(isolation)

  // The permit stands for the connection, so it is kept until the database has answered, even if no request still waits.
  let ending: Promise<void> | undefined
  const end = () => {
    ending ??= beginning.then((begun) => begun.rollback(), ignore).then(() => permit.release(performance.now()))
    return ending
  }
  const rollback = () => within(storeTimeoutMs, end()).catch(onError)

  const claiming = beginning.then((begun) => (ending ? undefined : begun.claim(id, claim)))
  const record = await within(storeTimeoutMs, claiming, claim.giveUpAt - performance.now()).catch((error) => {
    end()
    throw error
  })
  if (record?.owner !== claim.owner) return rollback().then(() => ({ record }))

  const transaction = await beginning
  let stopped = false
  const stopKeepingAlive = heartbeat(settings, () => transaction.keepAlive().catch(ignore), release)
  function release() {
    stopped = true
    stopKeepingAlive()
    return rollback()
  }

  async function finish(value: string): Promise<Ending> {
    stopKeepingAlive()
    try {
      // The commit also runs the handler's deferred triggers, so it has longer than a store's own write.
      const committing = !stopped && transaction.commit(id, claim.owner, value, ttlMs).finally(end)
      if (committing && (await within(Math.max(leaseMs, storeTimeoutMs), committing))) return 'done'
      onError(new Error(`The transaction of key ${id} had ended before its work did; nothing is kept`))
      return 'rolled-back'
    } catch (error) {
      if (wasRefused(error) && (isConflict(error) || transaction.conflict)) return 'conflict'
      onError(error)
      return wasRefused(error) ? 'rolled-back' : 'in-doubt'
    }
  }

  return { lease: { transaction, finish, release, abandon: release } }
}
