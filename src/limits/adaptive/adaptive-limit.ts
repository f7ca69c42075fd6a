import type { Limit, QueueView, Requester, Ticket } from '../limit.ts'
import { MAX_WAITING } from '../queue.ts'
import { Answers, type Departure } from './answers.ts'
import { Callers } from './callers.ts'
import { Lookout, MAX_DELAY, RISEN } from './lookout.ts'
import { Routes } from './routes.ts'

// Shares of the time that callers stay: the latency aimed for, and the most that a waiter is made to keep in hand.
const TARGET = 0.5
const MAX_MARGIN = 0.675
/** Added to each instance's limit. It counts for more in a small one, and so evens out their shares. */
const FAIR = 0.3
/** A limit lapses after this many deadlines without need, or without use. */
const LAPSE = 3
/** A limit has no use if it has cut the load to this share and latency is still high. */
const DEEP_CUT = 0.25
/** A request that ends within this share of its time from the deadline was cut off, and had no answer. */
const CUT_OFF = 0.02

/**
 * No limit until the `Lookout` sees overload. From then on it is Little's law: as many in flight as were answered
 * during the median request, scaled to bring its latency to half the deadline. Instances that share a bottleneck see
 * the same latency, so they scale together without knowing of each other.
 */
export class AdaptiveLimit implements Limit {
  started = 0
  readonly #answers = new Answers()
  readonly #callers = new Callers()
  readonly #routes = new Routes()
  readonly #lookout = new Lookout(this.#answers)
  #cap = Infinity
  /** Carries fractions over, so that a small limit is right on average. */
  #exactCap = 0
  #neededAt = 0
  #heardAt = 0
  #usefulAt = 0
  /** The most in flight since latency was last low. */
  #peakLoad = 0

  get slots(): number {
    return this.#lookout.delayMs ? 0 : this.#cap
  }

  /** A waiter with less time left than this is shed. */
  get marginMs(): number {
    const { median, last } = this.#answers
    return Math.min(MAX_MARGIN * this.#callers.staysMs, RISEN * Math.max(median.latencyMs, last.latencyMs))
  }

  hasRoom(active: number): boolean {
    return active < this.slots
  }

  arrive(queue: QueueView, leftMs: number, arrivedAt: number, requester?: Requester): Ticket {
    if (this.slots < Infinity) this.#loosen(queue, arrivedAt)
    const limit = this
    const callers = this.#callers
    const lookout = this.#lookout
    const route = this.slots < Infinity ? this.#routes.of(requester?.path) : undefined
    // Each guard of a chain leaves a request the same time, so their delays do not add up.
    const delayedUntil = arrivedAt + Math.min(lookout.delayMs, leftMs - (1 - MAX_DELAY) * callers.deadlineMs)
    const isNeverHeld = callers.isPatient(leftMs) || !!route?.skipsLine
    let departure: Departure
    return {
      get waitsUntil() {
        return lookout.delayMs ? delayedUntil : arrivedAt + leftMs - limit.marginMs
      },
      isExempt: (now) => isNeverHeld || (lookout.delayMs > 0 && (now >= delayedUntil || queue.waiting >= MAX_WAITING)),
      isStale: () => queue.waiting > this.#answers.throughput * (callers.staysMs - this.marginMs),
      start: (now) => {
        this.started++
        departure = this.#answers.begin(queue.active, !isNeverHeld, now)
        route?.begin()
      },
      end: (now) => {
        const spare = 1 - (now - arrivedAt) / leftMs
        const fate = spare < CUT_OFF ? 'late' : requester?.isDeserted ? 'deserted' : 'heard'
        const { latencyMs } = this.#answers.median
        const isCalm = this.slots === Infinity && latencyMs <= TARGET * callers.staysMs
        // One caller who left at once does not speak for the rest.
        const isTypical = callers.learn(leftMs, Math.max(now - arrivedAt, latencyMs), fate, isCalm)
        const isInLine = isTypical && this.#answers.end(departure, Math.abs(spare) >= CUT_OFF, now)
        route?.end(isTypical && !isInLine)
        if (isTypical) lookout.trial?.judge(departure.order, now - departure.at)
        if (isInLine) this.#learn(queue, now)
      },
    }
  }

  #loosen(queue: QueueView, now: number): void {
    const { staysMs } = this.#callers
    if (queue.active >= this.slots) this.#neededAt = now
    if (now - this.#neededAt > LAPSE * staysMs) this.#cap = Infinity
    // All slots may be held by requests that never end, and only an answer can move the limit.
    if (now - this.#heardAt > staysMs) {
      this.#heardAt = now
      this.#cap++
      this.#lookout.rest()
    }
    queue.serve(now)
  }

  #learn(queue: QueueView, now: number): void {
    const { staysMs } = this.#callers
    const { latencyMs, load, ahead, bystanders } = this.#answers.median
    const isNew = this.#cap === Infinity
    this.#heardAt = now
    if (isNew && !this.#lookout.seesOverload(queue.active + queue.waiting, staysMs, now)) return
    this.#lookout.rest()
    const isHigh = latencyMs > MAX_MARGIN * staysMs
    if (isNew || isHigh) this.#neededAt = now
    this.#peakLoad = isHigh && !isNew ? Math.max(this.#peakLoad, load) : load
    if (load - bystanders > DEEP_CUT * this.#peakLoad || !isHigh || ahead === 0) this.#usefulAt = now
    this.#exactCap = (this.#exactCap % 1) + ahead * Math.min(RISEN, (TARGET * staysMs) / latencyMs) + FAIR
    this.#cap = bystanders + Math.max(1, Math.floor(this.#exactCap))
    if (isNew || now - this.#usefulAt < LAPSE * staysMs) return
    this.#cap = Infinity
    this.#lookout.ownMs = latencyMs
  }
}
