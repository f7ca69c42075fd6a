/** Strikes that chance alone often deals a sound replica. */
const FREE_STRIKES = 4
/** Each further one halves its share, down to 1/64. */
const MAX_STRIKES = FREE_STRIKES + 6
/** One strike is forgotten in this time, so a replica that is held back keeps being tried. */
const FORGET_MS = 5000

/** How much worse than its peers a replica has lately done, in one respect. */
export class Suspicion {
  #strikes = 0
  #countedAt = 0

  /** A negative number speaks for the replica. */
  add(strikes: number, now: number): void {
    this.#strikes = Math.min(MAX_STRIKES, this.#left(now) + strikes)
    this.#countedAt = now
  }

  /** The part of its traffic that it may keep. */
  share(now: number): number {
    return this.#strikes > FREE_STRIKES ? Math.min(1, 2 ** (FREE_STRIKES - this.#left(now))) : 1
  }

  #left(now: number): number {
    return Math.max(0, this.#strikes - (now - this.#countedAt) / FORGET_MS)
  }
}
