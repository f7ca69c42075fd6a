import type { Route, StoredIdempotency } from '../../config/types.ts'
import { classifyError } from '../../failures/classify-error.ts'
import { logSparingly } from '../../idempotency/options.ts'
import { flushStore } from '../../idempotency/store-link.ts'
import { within } from '../../idempotency/within.ts'
import { type OpenStore, openStore } from '../../stores/open.ts'
import type { Exchange } from './exchange.ts'
import { forward } from './forward.ts'
import { keyedProxy } from './idempotency.ts'

const CHECK_TIMEOUT_MS = 5000

const nameOf = ({ store, allowLoss }: StoredIdempotency) => `${allowLoss} ${store}`

/** The stores that a gateway's routes name. Each stays open across reloads, for the requests still in flight. */
export class KeyStores {
  readonly #open = new Map<string, OpenStore>()
  readonly #busy = new Set<Promise<void>>()

  /** Rejects if a store is set up wrongly. One that is only down must not keep the other routes from starting. */
  async open(routes: Route[]): Promise<void> {
    for (const { idempotency: config } of routes) {
      if (typeof config !== 'object' || this.#open.has(nameOf(config))) continue
      const opened = await openStore(config.store, { allowLoss: config.allowLoss, onError: logSparingly })
      await within(CHECK_TIMEOUT_MS, opened.store.ready()).catch(async (error) => {
        if (classifyError(error)) return logSparingly(error)
        await opened.close()
        throw error
      })
      this.#open.set(nameOf(config), opened)
    }
  }

  /** Only for a route that `open` has seen. */
  proxyFor({ idempotency: config }: Route): (exchange: Exchange) => void {
    if (typeof config !== 'object') return forward
    return keyedProxy(config, (this.#open.get(nameOf(config)) as OpenStore).store, this.#busy)
  }

  /** Keyed requests outlive their clients. One that is cut after `waitMs` has an unknown outcome. */
  async close(waitMs: number): Promise<void> {
    if (this.#busy.size > 0) await within(Math.max(0, waitMs), Promise.all(this.#busy)).catch(() => {})
    const closing = [...this.#open.values()].map(async ({ store, close }) => {
      await flushStore(store, { timeoutMs: CHECK_TIMEOUT_MS })
      await within(CHECK_TIMEOUT_MS, close())
    })
    this.#open.clear()
    await Promise.allSettled(closing)
  }
}
