const GROUP = 5
/** Behind a queue, the delay brings latency below this share of what it was. */
const FALLEN = 0.9

/**
 * Tells a queue from a service that has only become slower, long before any answer is late. Every request is delayed
 * by the same time. A queue works off its backlog meanwhile, so the first five to be delayed are answered sooner than
 * the last five that were not. Any other service answers them no sooner, and nor does a queue that others keep full.
 */
export class Trial {
  isQueue: boolean | undefined
  /** Of requests that stood in line. */
  answers = 0
  readonly startedAt: number
  readonly #lastUndelayed: number
  readonly #line: number
  readonly #before: number[] = []
  readonly #after: number[] = []

  constructor(lastUndelayed: number, line: number, now: number) {
    this.#lastUndelayed = lastUndelayed
    this.#line = line
    this.startedAt = now
  }

  /** The higher of two estimates: a delay that empties the line lowers the one, and another instance's burst the other. */
  throughput(now: number): number {
    return Math.max(this.answers / (now - this.startedAt), this.#line / (this.#before[GROUP >> 1] as number))
  }

  /** Takes every answer: once the line is gone, those that pass only long polls would seem to skip it. */
  judge(order: number, latencyMs: number): void {
    const place = order - this.#lastUndelayed
    if (place > -GROUP && place <= GROUP) (place > 0 ? this.#after : this.#before).push(latencyMs)
    // The third of five to end is their median, and waits for no long poll among them.
    const [beforeMs, afterMs] = [this.#before[GROUP >> 1], this.#after[GROUP >> 1]]
    if (afterMs !== undefined && beforeMs !== undefined) this.isQueue = afterMs < FALLEN * beforeMs
  }
}
