import { type Clock, systemClock } from '../../base/clock.ts'

/** A request's turn under one rate limit. It is plain data, so a worker can send it to the first process. */
export interface RateClaim {
  /** Claims of one group and key are counted together. */
  readonly group: string
  readonly key: string
  readonly maxKeys: number
  readonly intervalMs: number
  /** How far ahead of the rate a key may get at all, and how far with no wait. */
  readonly burstMs: number
  readonly freeMs: number
}

/** The request may go after `waitMs`. If `refusedBy` gives a claim's place, it may only come again after that long. */
export interface RateRuling {
  readonly waitMs: number
  readonly refusedBy?: number
}

/** Counts a request under all of its claims, or under none. It is refused if it would wait for `patienceMs`. */
export type CountRequest = (claims: RateClaim[], patienceMs: number, onRuling: (ruling: RateRuling) => void) => void

/** Sums of intervals such as a third of a second are not exact, and must not cost a burst its last request. */
const ROUNDING_MS = 1e-3

/** For each key, when it is next due at the steady rate. */
class DueTimes {
  #recent = new Map<string, number>()
  #older = new Map<string, number>()

  /** Looking a key up keeps it, so a client that is being refused is not forgotten. */
  get({ key, maxKeys }: RateClaim): number {
    const dueAt = this.#recent.get(key) ?? this.#older.get(key)
    if (dueAt !== undefined) this.set(key, dueAt, maxKeys)
    return dueAt ?? -Infinity
  }

  /** Forgets a whole generation at once, which needs no list of keys by age. */
  set(key: string, dueAt: number, maxKeys: number): void {
    if (this.#recent.set(key, dueAt).size < maxKeys) return
    this.#older = this.#recent
    this.#recent = new Map()
  }
}

/** The counts behind every rate limit. They last through reloads. */
export function rateCounter(clock: Clock = systemClock): CountRequest {
  const groups = new Map<string, DueTimes>()
  const timesOf = ({ group }: RateClaim) =>
    groups.get(group) ?? (groups.set(group, new DueTimes()).get(group) as DueTimes)

  return (claims, patienceMs, onRuling) => {
    const now = clock.now()
    const turns = claims.map((claim) => ({ claim, aheadMs: Math.max(0, timesOf(claim).get(claim) - now) }))
    let refusal: RateRuling | undefined
    let waitMs = 0
    for (const [place, { claim, aheadMs }] of turns.entries()) {
      const overMs = aheadMs - Math.min(claim.burstMs, claim.freeMs + patienceMs)
      if (overMs > (refusal?.waitMs ?? ROUNDING_MS)) refusal = { waitMs: overMs, refusedBy: place }
      waitMs = Math.max(waitMs, aheadMs - claim.freeMs)
    }
    if (refusal) return onRuling(refusal)
    for (const { claim, aheadMs } of turns)
      timesOf(claim).set(claim.key, now + aheadMs + claim.intervalMs, claim.maxKeys)
    onRuling({ waitMs })
  }
}
