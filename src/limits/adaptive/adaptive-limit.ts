import type { Limit, QueueView, Ticket } from '../limit.ts'
import { MAX_WAITING } from '../queue.ts'
import { Limiter } from './limiter.ts'
import { Sampler, Timing } from './sampler.ts'

const SAMPLES_PER_DEADLINE = 30
/** A request is shed once it has less than this many times the latency aimed for. */
const MARGIN = 1.35
/** A request allowed this many times the typical deadline, such as a long poll, is never held: it would never be shed. */
const OUTLIER = 4
/** A limit lapses when for a deadline's length, and at least this long, it has held no one or heard nothing. */
const LAPSE_MS = 2000

/**
 * There is no limit until a `Limiter` suspects a backlog.
 * Until that is proved it delays requests a little, and sheds none that could still be answered in time.
 */
export class AdaptiveLimit implements Limit {
  readonly #sampler = new Sampler()
  readonly #limiter = new Limiter(() => this.#sampler.scatter())
  started = 0
  #heldAt = 0
  #sampledAt = 0
  /** When the oldest waiter last gave up well before its deadline, and how long it had waited. */
  #desertedAt = -Infinity
  #desertedAfterMs = 0

  get slots(): number {
    return this.#limiter.limit
  }

  get marginMs(): number {
    return MARGIN * this.#limiter.targetMs
  }

  hasRoom(active: number): boolean {
    return active < this.slots
  }

  arrive(queue: QueueView, leftMs: number, arrivedAt: number): Ticket {
    if (this.slots < Infinity) this.#checkLapse(queue, arrivedAt)
    const limit = this
    const limiter = this.#limiter
    const timing = new Timing(leftMs, arrivedAt)
    let heldUntil = limiter.state === 'trial' ? arrivedAt + limiter.holdMs(leftMs) : Infinity
    return {
      get waitsUntil() {
        return Math.min(heldUntil, timing.deadline - limit.marginMs)
      },
      isExempt: (now) => {
        const isTrial = limiter.state === 'trial'
        if (leftMs > OUTLIER * limiter.deadlineMs || (isTrial && queue.waiting >= MAX_WAITING)) return true
        if (now === arrivedAt && heldUntil > now) return false
        heldUntil = Infinity
        return isTrial && timing.deadline - now > limiter.latencyMs
      },
      isStale: (now) => {
        const staysMs = now - this.#desertedAt < this.#desertedAfterMs ? this.#desertedAfterMs / 2 : limiter.deadlineMs
        return queue.waiting > limiter.throughput * (staysMs - this.marginMs)
      },
      leave: (now) => {
        if (this.hasRoom(queue.active) || timing.deadline - now <= 2 * this.marginMs) return
        this.#desertedAt = now
        this.#desertedAfterMs = now - arrivedAt
      },
      start: (now) => {
        this.started++
        if (leftMs < Infinity) this.#sampler.begin(timing, queue.active, limiter.deadlineMs / SAMPLES_PER_DEADLINE, now)
      },
      end: (now) => {
        const sample = this.#sampler.end(timing, now)
        if (!sample) return
        this.#sampledAt = now
        if (this.slots === Infinity || queue.waiting > 0) this.#heldAt = now
        limiter.learn(sample, queue.active, now)
      },
    }
  }

  #checkLapse(queue: QueueView, now: number): void {
    if (queue.active >= this.slots) this.#heldAt = now
    if (now - Math.min(this.#sampledAt, this.#heldAt) < Math.max(LAPSE_MS, this.#limiter.deadlineMs)) return
    this.#limiter.drop()
    queue.serve(now)
  }
}
