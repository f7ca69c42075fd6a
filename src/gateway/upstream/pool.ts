import type { Clock } from '../../base/clock.ts'

/** What the pool needs of a connection. */
export interface Pooled {
  readonly answered: number
  destroy(): void
}

/** Assumed of a server until it shows otherwise. The shortest common default is gunicorn's 2 s. */
const ASSUMED_MS = 1000
/** A server that closes sooner does not keep connections at all; it only takes a moment to close them. */
const MIN_KEPT_MS = 200
/** A connection that stays open this long is not merely about to be closed. */
const PROOF_MS = 4000
/** While connections cannot be reused, this many are kept to see what the server does with them. */
const WATCHED = 32
const SWEEP_MS = 250

/**
 * One server's idle connections. A request sent on one that the server is closing is lost, and if it is a write, it
 * cannot be sent again. So a connection is reused only in the first half of the time that its server is known to keep it.
 */
export class Pool<Connection extends Pooled> {
  readonly #settings: { readonly keepAliveMs: number }
  readonly #clock: Clock
  /** The newest is last. */
  readonly #idle: Connection[] = []
  readonly #idleSince = new WeakMap<Connection, number>()
  /** How long the server has been seen to keep an idle connection. */
  #seenMs: number | undefined
  #announcedMs: number | undefined
  /** The server is known to take a second request. uWSGI, for one, closes after the first and does not say so. */
  #proven = false
  #cancelSweep: (() => void) | undefined

  constructor(settings: { readonly keepAliveMs: number }, clock: Clock) {
    this.#settings = settings
    this.#clock = clock
  }

  /** Whether a new connection is worth keeping after its request. */
  get wantsMore(): boolean {
    return this.#settings.keepAliveMs > 0 && (this.#idle.length < WATCHED || (this.#proven && this.#freshMs > 0))
  }

  get #freshMs(): number {
    const keptMs = Math.min(this.#seenMs ?? this.#announcedMs ?? ASSUMED_MS, this.#announcedMs ?? Infinity)
    return keptMs < MIN_KEPT_MS ? 0 : Math.min(keptMs / 2, this.#settings.keepAliveMs)
  }

  /** Only a request that is `repeatable` may be the one to find out whether the server takes a second. */
  take(repeatable: boolean): Connection | undefined {
    const newest = this.#idle.at(-1)
    if (!newest || !(this.#proven || repeatable)) return undefined
    return this.#idleMs(newest) < this.#freshMs ? this.#idle.pop() : undefined
  }

  /** `announced`: the response's `Keep-Alive` header, or empty if it only said that the connection stays open. */
  put(connection: Connection, announced: string | undefined): void {
    if (announced !== undefined || connection.answered > 1) this.#proven = true
    const seconds = announced && /timeout=(\d+)/i.exec(announced)?.[1]
    this.#announcedMs = seconds ? Number(seconds) * 1000 : undefined
    if (!this.wantsMore) return connection.destroy()
    this.#idleSince.set(connection, this.#clock.now())
    this.#idle.push(connection)
    this.#cancelSweep ??= this.#clock.setTimer(this.#sweep, SWEEP_MS, true)
  }

  /** The server closed it. If a request had just taken it, that may be the request's doing, and teaches nothing. */
  drop(connection: Connection): void {
    const index = this.#idle.indexOf(connection)
    if (index < 0) return
    this.#idle.splice(index, 1)
    this.#seenMs = this.#idleMs(connection)
  }

  close(): void {
    this.#cancelSweep?.()
    this.#cancelSweep = undefined
    for (const connection of this.#idle.splice(0)) connection.destroy()
  }

  #idleMs(connection: Connection): number {
    return this.#clock.now() - (this.#idleSince.get(connection) as number)
  }

  readonly #sweep = (): void => {
    const { keepAliveMs } = this.#settings
    const [oldest] = this.#idle
    const openMs = oldest ? this.#idleMs(oldest) : 0
    if (openMs > (this.#seenMs ?? this.#announcedMs ?? ASSUMED_MS)) this.#seenMs = openMs
    if (openMs >= Math.min(PROOF_MS, keepAliveMs)) this.#proven = true
    while (this.#idle[0] && this.#idleMs(this.#idle[0]) >= keepAliveMs) this.#idle.shift()?.destroy()
    this.#cancelSweep = this.#idle.length > 0 ? this.#clock.setTimer(this.#sweep, SWEEP_MS, true) : undefined
  }
}
