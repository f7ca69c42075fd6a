/** How one request fared behind the limit. */
export interface Answer {
  /** Counts requests as they begin. */
  readonly order: number
  readonly latencyMs: number
  /** Requests in flight when it began, itself included. */
  readonly load: number
  /** Answers that came while it ran, its own included. In a queue, these were ahead of it. */
  readonly ahead: number
  /** Requests that were in flight before it and outlasted it, such as long polls. They are no part of the line. */
  readonly bystanders: number
}

export type Departure = ReturnType<Answers['begin']>

const WINDOW = 5
/** A request went round the line if it took under this share of the median, and passed all but this share of the rest. */
const SKIPS = 0.25

/** The latest answers of those requests that stand in line, if there is a line. */
export class Answers {
  started = 0
  last: Answer = { order: 0, latencyMs: 0, load: 0, ahead: 0, bystanders: 0 }
  median = this.last
  readonly #latest: Answer[] = Array(WINDOW).fill(this.last)
  #ended = 0
  #answered = 0

  /** Answers in a millisecond. */
  get throughput(): number {
    return this.median.ahead / this.median.latencyMs
  }

  /** One that is never held is not counted, so that those a trial delays come next in order. */
  begin(load: number, isCounted: boolean, at: number) {
    if (isCounted) this.started++
    return { at, order: this.started, load, ended: this.#ended, answered: this.#answered }
  }

  /** Returns false for a request that went round the line, such as a cache hit. It says nothing of the line. */
  end({ at, order, load, ended, answered }: Departure, isAnswered: boolean, now: number): boolean {
    const latencyMs = now - at
    const place = this.#ended - ended + 1
    if (latencyMs <= SKIPS * this.median.latencyMs && place < SKIPS * load) return false
    if (isAnswered) this.#answered++
    this.last = { order, latencyMs, load, ahead: this.#answered - answered, bystanders: Math.max(0, load - place) }
    this.#latest[this.#ended++ % WINDOW] = this.last
    this.median = this.#latest.find(this.#isMiddle) as Answer
    return true
  }

  /** This runs for every request, and counting is several times faster than sorting. */
  readonly #isMiddle = ({ latencyMs }: Answer): boolean => {
    let slower = 0
    let faster = 0
    for (const other of this.#latest) {
      if (other.latencyMs > latencyMs) slower++
      if (other.latencyMs < latencyMs) faster++
    }
    return 2 * Math.max(slower, faster) < WINDOW
  }
}
