import { type Link, List } from '../../base/list.ts'

/** A call is slow once it has waited this many times as long as its upstream's answers usually take. */
const TIMES_USUAL = 4
export const LEAST_SLOW_MS = 2000
/** What is usual can double, or halve, in this time. An incident is not taken for usual, and a lasting change is. */
const LEARNING_MS = 900_000

export interface Wait extends Link<Wait> {
  since: number
  /** Time spent on the request's body is the client's, not the upstream's. */
  readonly upload: { readonly complete: boolean } | undefined
  isSlow: boolean
}

/** What a look at the waiting calls found. Each call counts once: when it turns slow, or when it ends before that. */
export interface WaitCounts {
  slow: number
  prompt: number
}

/** One upstream's calls that have no answer yet. An upstream that hangs shows here long before any call fails. */
export class WaitingCalls {
  /** Unknown until a call has been answered. */
  #slowMs: number | undefined
  readonly #waits = new List<Wait>()
  #lookedAt: number | undefined
  #answers = 0
  #answersMs = 0

  get slowMs(): number {
    return this.#slowMs ?? LEAST_SLOW_MS
  }

  add(since: number, upload?: Wait['upload']): Wait {
    const wait = { since, upload, isSlow: false, previous: undefined, next: undefined }
    this.#waits.push(wait)
    return wait
  }

  remove(wait: Wait, now: number, succeeded: boolean, counts: WaitCounts): void {
    this.#waits.remove(wait)
    if (!this.#judge(wait, now, counts)) counts.prompt++
    if (!succeeded) return
    this.#answers++
    this.#answersMs += now - wait.since
  }

  /** Counts the calls that have turned slow, and gives the number of slow ones that still wait. */
  look(now: number, counts: WaitCounts): number {
    this.#learn(now)
    let stuck = 0
    for (let wait = this.#waits.first; wait; wait = wait.next) if (this.#judge(wait, now, counts)) stuck++
    return stuck
  }

  #judge(wait: Wait, now: number, counts: WaitCounts): boolean {
    if (wait.upload?.complete === false) wait.since = now
    const isSlow = now - wait.since > this.slowMs
    if (isSlow && !wait.isSlow) counts.slow++
    wait.isSlow ||= isSlow
    return isSlow
  }

  #learn(now: number): void {
    if (this.#answers === 0) return
    const seen = Math.max(LEAST_SLOW_MS, (TIMES_USUAL * this.#answersMs) / this.#answers)
    // One answer after a long silence must not decide.
    const step = 2 ** (Math.min(now - (this.#lookedAt ?? now), LEARNING_MS / 10) / LEARNING_MS)
    const known = this.#slowMs ?? seen
    this.#slowMs = Math.min(known * step, Math.max(known / step, seen))
    this.#lookedAt = now
    this.#answers = this.#answersMs = 0
  }
}
