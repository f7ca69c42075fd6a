import type { Breaker, Health } from '../limits/breaker.ts'
import { Suspicion } from './suspicion.ts'

/** How an attempt on a replica ended. */
export interface Observation {
  readonly health: Health
  /** Only answers of one kind are compared for speed, or a replica that refuses everything at once would look best. */
  readonly status: number | undefined
  readonly durationMs: number
  readonly at: number
}

/** How strongly a call is drawn to a replica. It goes to the strongest that is not out. */
export type Affinity = (replica: Replica) => number

const MAX_WARM_UP_MS = 10_000
const COLD_SHARE = 1 / 64
/** A peer's result that is older than this says nothing of the present. */
const STALE_MS = 10_000
/** An answer is slow if it takes this many times as long as a peer's, and this much more. */
const SLOW_TIMES = 3
const SLOW_MARGIN_MS = 5
/** A replica may fail this much more often than its peers. */
const TOLERATED_FAILURES = 0.03

/** One server of a dependency. Extend it to carry a connection. */
export class Replica {
  readonly name: string
  weight: number
  /** Used only when no other replica is fit. */
  backup: boolean
  breaker: Breaker | undefined
  /** What its health check says, if it has one. */
  isReady: boolean | undefined
  outSince: number | undefined
  pending = 0
  lastSentAt = -Infinity
  failedAt = -Infinity
  /** When the oldest request since its last answer was sent. */
  silentSince = Infinity
  /** Its standing in the weighted round robin. */
  credit = 0
  #latest: Observation | undefined
  readonly #failing = new Suspicion()
  readonly #slow = new Suspicion()
  #coldAt = 0
  #warmAt = -Infinity

  constructor(name: string, weight = 1, backup = false) {
    this.name = name
    this.weight = weight
    this.backup = backup
  }

  get isOut(): boolean {
    return this.isReady === false || !!this.breaker?.isOpen
  }

  /** The part of its weight that counts: less than 1 while it warms up, or does worse than its peers. */
  share(now: number): number {
    const warmth = now < this.#warmAt ? Math.max(COLD_SHARE, (now - this.#coldAt) / (this.#warmAt - this.#coldAt)) : 1
    return Math.min(warmth, this.#failing.share(now), this.#slow.share(now))
  }

  /** Its share grows from nothing for as long as it was away, so that a blip costs little. */
  warmUp(awayMs: number, now: number): void {
    this.#coldAt = now
    this.#warmAt = Math.max(this.#warmAt, now + Math.min(MAX_WARM_UP_MS, awayMs))
  }

  /**
   * Sets one result against the latest of each peer. Trouble that they share, and costly requests, which fall on all
   * alike, speak for a replica more often than against it.
   */
  compare(own: Observation, members: readonly Replica[]): void {
    this.#latest = own
    const hasFailed = own.health === 'failure'
    let peers = 0
    let failed = 0
    let alike = 0
    let faster = 0
    let slower = 0
    for (const peer of members) {
      const theirs = peer.#latest
      if (peer === this || !theirs || own.at - theirs.at > STALE_MS || peer.isOut) continue
      peers++
      if (theirs.health === 'failure') failed++
      if (theirs.health === 'failure' || hasFailed || theirs.status !== own.status) continue
      alike++
      if (isSlower(own, theirs)) faster++
      if (isSlower(theirs, own)) slower++
    }
    if (peers > 0) this.#failing.add(Number(hasFailed) - (2 * failed) / peers - TOLERATED_FAILURES, own.at)
    if (alike > 0) this.#slow.add(faster > alike / 2 ? 1 : -1, own.at)
    // The others may be sinking under the traffic that it has lost, and then its faults are the lesser harm.
    if (slower > alike / 2) for (const suspicion of [this.#failing, this.#slow]) suspicion.add(-1, own.at)
  }
}

const isSlower = (one: Observation, other: Observation) =>
  one.durationMs > SLOW_TIMES * other.durationMs + SLOW_MARGIN_MS
