import { checkOptions } from '../base/check.ts'
import { systemClock } from '../base/clock.ts'
import { type Permit, Queue } from '../limits/queue.ts'
import { Backlog } from './backlog.ts'
import { type KeySettings, TIMER_MS } from './options.ts'
import type { Store } from './store.ts'
import { within } from './within.ts'

const FIRST_LIMIT = 128
const MIN_LIMIT = 16
/** A claim that takes more than this share of its timeout shows that the store has too many. */
const SLOW = 0.25

/**
 * What this process knows of one store, and owes it.
 *
 * Requests wait here rather than in the driver. A driver sends all that it was given, however late, so under overload
 * it would serve only requests whose callers have left.
 */
export class StoreLink {
  readonly backlog = new Backlog()
  /** Since when the store has answered with no long silence. */
  answeringSince = 0
  readonly #claims = new Queue(systemClock, FIRST_LIMIT)
  readonly #transactions: Queue
  readonly #owed = new Set<Promise<unknown>>()
  #answeredAt = -Infinity

  constructor(store: Store) {
    this.#transactions = new Queue(systemClock, store.transactions?.limit ?? 0)
  }

  /** Sends a claim when its turn comes, and gives up on it at `giveUpAt`. */
  async claim<T>({ storeTimeoutMs }: KeySettings, giveUpAt: number, send: () => Promise<T>): Promise<T> {
    const queue = this.#claims
    const permit = await waitForTurn(queue, storeTimeoutMs)
    const sentAt = performance.now()
    try {
      return await within(storeTimeoutMs, send(), giveUpAt - sentAt)
    } finally {
      const now = performance.now()
      // In one round trip the limit halves, or doubles if it is holding anyone back.
      if (now - sentAt > SLOW * storeTimeoutMs) queue.resize(Math.max(MIN_LIMIT, queue.limit - 0.5), now)
      else if (queue.waiting > 0) queue.resize(queue.limit + 1, now)
      permit.release(now)
    }
  }

  /** A turn to hold one of the pool's connections. */
  waitForConnection({ storeTimeoutMs }: KeySettings): Promise<Permit> {
    return waitForTurn(this.#transactions, storeTimeoutMs)
  }

  /** Notes an answer. A silence of half a lease may have been an outage in which leases ran out. */
  heard({ leaseMs }: KeySettings): void {
    const now = performance.now()
    if (now - this.#answeredAt > leaseMs / 2) this.answeringSince = now
    this.#answeredAt = now
  }

  /** Keeps track of a write that no request waits for. It must not reject. */
  owe(write: Promise<unknown>): void {
    this.#owed.add(write)
    write.then(() => this.#owed.delete(write))
  }

  async flush(): Promise<void> {
    while (this.#owed.size > 0) await Promise.all(this.#owed)
  }
}

function waitForTurn(queue: Queue, timeoutMs: number): Promise<Permit> {
  return new Promise((admit, reject) => {
    const refuse = () =>
      reject(new Error(`The store is too slow for this many requests: no turn came in ${timeoutMs} ms`))
    queue.enter({ admit, refuse }, timeoutMs, performance.now())
  })
}

const links = new WeakMap<Store, StoreLink>()

export function linkTo(store: Store): StoreLink {
  let link = links.get(store)
  if (!link) {
    link = new StoreLink(store)
    links.set(store, link)
  }
  return link
}

/**
 * Waits for what this process still has to write to a store that was slow or down: results, and the release of keys
 * whose work never ran. Call it at shutdown, before you close the store's connections. False if time ran out first.
 *
 * @example
 * server.close(() => flushStore(store).then(() => pool.end()))
 */
export function flushStore(store: Store, options: { timeoutMs?: number } = {}): Promise<boolean> {
  checkOptions(options, { timeoutMs: TIMER_MS })
  return within(options.timeoutMs ?? 5000, linkTo(store).flush()).then(
    () => true,
    () => false,
  )
}
