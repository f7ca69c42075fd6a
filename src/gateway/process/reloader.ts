import { isDeepStrictEqual } from 'node:util'
import type { GatewayConfig } from '../../config/types.ts'
import type { GatewayLog } from '../admin/log.ts'
import type { Lifecycle } from '../admin/status.ts'
import { expiriesOf, stampOf } from './certificates.ts'
import type { Instance } from './instance.ts'

const LOOK_MS = 1000

/** Makes changes to a running gateway, one at a time: a new configuration when asked, and renewed certificates unasked. */
export class Reloader {
  /** The one in use. */
  config: GatewayConfig
  readonly #starting: Promise<Instance>
  readonly #lifecycle: Lifecycle
  readonly #log: GatewayLog
  #turn: Promise<unknown> = Promise.resolve()
  #stampInUse: string
  #stampSeen: string | undefined
  /** Kept apart, since a renewal that works does not mend a wrong file. */
  #errors: { reload?: string; renewal?: string } = {}

  /** `stamp` is that of the TLS files before the start read them, so that no change can fall in between. */
  constructor(
    starting: Promise<Instance>,
    config: GatewayConfig,
    stamp: string,
    lifecycle: Lifecycle,
    log: GatewayLog,
  ) {
    this.config = config
    this.#starting = starting
    this.#lifecycle = lifecycle
    this.#log = log
    this.#stampInUse = stamp
    this.#watch()
  }

  reload(file: string, read: () => GatewayConfig): void {
    this.#inTurn(async (instance) => {
      try {
        await this.#apply(instance, read())
        this.#errors = {}
        this.#log.info({}, `Reloaded ${file}; listening on ${instance.urls.join(', ')}`)
      } catch (error) {
        this.#errors.reload = (error as Error).message
        this.#log.error({}, `Not reloaded, so the old configuration stays: ${this.#errors.reload}`)
      }
    })
  }

  #watch(): void {
    setTimeout(() => this.#inTurn((instance) => this.#renew(instance).finally(() => this.#watch())), LOOK_MS).unref()
  }

  async #renew(instance: Instance): Promise<void> {
    const [before, now] = [this.#stampSeen, await stampOf(this.config)]
    this.#stampSeen = now
    // A certificate and its key are not written at the same instant, so wait until they stand still.
    if (now !== before) return
    try {
      if (now !== this.#stampInUse) {
        await this.#apply(instance, this.config)
        this.#log.info({}, 'Loaded renewed certificates')
      }
      this.#errors.renewal = undefined
    } catch (error) {
      const { message } = error as Error
      if (message !== this.#errors.renewal) this.#log.error({}, `Not renewed, so the old certificates stay: ${message}`)
      this.#errors.renewal = message
    }
  }

  async #apply(instance: Instance, next: GatewayConfig): Promise<void> {
    if (next.workers !== this.config.workers) throw new Error('changing `workers` needs a restart')
    if (!isDeepStrictEqual(next.admin, this.config.admin)) throw new Error('changing `admin` needs a restart')
    const stamp = await stampOf(next)
    const certificates = expiriesOf(next)
    await instance.reload(next)
    this.config = next
    this.#stampInUse = stamp
    this.#lifecycle.certificates = certificates
    this.#log.level = next.log.level
  }

  #inTurn(change: (instance: Instance) => Promise<void>): void {
    this.#turn = this.#turn.then(async () => {
      const instance = await this.#starting.catch(() => undefined)
      if (instance && !this.#lifecycle.draining) await change(instance)
      this.#lifecycle.reloadError = this.#errors.reload ?? this.#errors.renewal
    })
  }
}
