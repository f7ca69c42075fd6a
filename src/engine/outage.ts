import type { Health } from '../limits/breaker.ts'

/** Up to here it may be a blip, which every call rides out by itself. */
const BLIP_MS = 500
/** The longest time between retries, and so the longest that a call waits for its turn. */
export const MAX_GAP_MS = 5000

/** A stretch of time in which a dependency has given failures and no success. */
export class Outage {
  since = Infinity
  /** The same for its rate limit, which is no sign of ill health. */
  throttledSince = Infinity
  #triedAt = -Infinity

  record(health: Health, isThrottled: boolean, now: number): void {
    if (health === 'success') return this.end()
    if (isThrottled) this.throttledSince = Math.min(this.throttledSince, now)
    if (health !== 'failure') return
    this.since = Math.min(this.since, now)
    this.#triedAt = now
  }

  end(): void {
    this.since = this.throttledSince = Infinity
  }

  /**
   * Whether a retry would tell us anything new, so soon after the last failure. Each client has a reserve of retries,
   * and a fleet of quiet ones would otherwise spend them all on one dead service.
   */
  takeTurn(now: number): boolean {
    const ageMs = this.#triedAt - this.since
    if (ageMs > BLIP_MS && now < this.#triedAt + Math.min(ageMs, MAX_GAP_MS)) return false
    this.#triedAt = now
    return true
  }
}
