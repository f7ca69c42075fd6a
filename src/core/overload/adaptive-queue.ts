import { type Holder, MAX_WAITING, type Place, Queue, type Waiter } from '../queue.ts'
import { Limiter } from './limiter.ts'
import { Sampler, Ticket } from './sampler.ts'

const SAMPLES_PER_DEADLINE = 30
/** The share of its time for which a limit on trial may hold a request. */
const TRIAL_HOLD = 0.24
/** A request is shed once it has less than this many times the latency aimed for... */
const MARGIN = 1.5
/** ...but may always wait this share of its time, or slots would stand empty between arrivals. */
const MIN_WAIT = 0.1
/** A request allowed this many times the typical deadline, such as a long poll, is never held: it would never be shed. */
const OUTLIER = 4
/** A little under 1, or twice the capacity would sit on the edge. */
const FLOODED = 0.9
/** A limit lapses when for a deadline's length, and at least this long, it has held no one or heard nothing. A trial lapses sooner. */
const LAPSE_MS = 2000

/**
 * A queue that sets its own limit, and has none until a `Limiter` suspects a backlog behind it.
 * Until that is proved it delays requests a little, and sheds none that could still be answered in time.
 */
export class AdaptiveQueue extends Queue {
  readonly #sampler = new Sampler()
  readonly #limiter = new Limiter()
  #heldAt = 0
  #sampledAt = 0
  #floodedUntil = 0
  /** Set while one request is let past the limit. */
  protected isWaiving = false

  override enter(waiter: Waiter, leftMs: number, now: number, mayHold?: boolean): Place | undefined {
    waiter.note = new Ticket(leftMs, now)
    if (this.limit < Infinity) this.#checkLapse(now)
    this.isWaiving =
      leftMs > OUTLIER * this.#limiter.deadlineMs || (this.#limiter.state === 'trial' && this.waiting >= MAX_WAITING)
    const place = super.enter(waiter, leftMs, now, mayHold)
    this.isWaiving = false
    return place
  }

  override release(now: number, holder?: Holder): void {
    const sample = holder?.note ? this.#sampler.end(holder.note as Ticket, now) : undefined
    if (sample) {
      this.#sampledAt = now
      if (this.limit === Infinity || this.waiting > 0) this.#heldAt = now
      this.#limiter.learn(sample, this.active, now)

      this.limit = this.#limiter.limit
    }
    super.release(now)
  }

  override expire(place: Place, now: number): void {
    const { state, latencyMs } = this.#limiter
    const leftMs = (place.waiter.note as Ticket).deadline - now
    this.isWaiving = state === 'trial' && leftMs > latencyMs
    const spareMs = leftMs - this.#marginMs
    if (spareMs >= 1 && !this.hasRoom()) return place.timer.set(this.clock, now + spareMs, now)
    super.expire(place, now)
    this.isWaiving = false
  }

  /**
   * Newest-first starves the oldest, so it is kept for a backlog that cannot be served in order: the oldest has been
   * shed or has given up, and more are waiting than could have been served in the time that it waited.
   */
  override leave(place: Place): void {
    if (!place.previous && !this.hasRoom()) {
      const now = this.clock.now()
      const { deadline, allowedMs } = place.waiter.note as Ticket
      const waitedMs = now - (deadline - allowedMs)
      // One that gave up early had to be started a margin before that.
      const usefulMs = deadline - now > 2 * this.#marginMs ? waitedMs - this.#marginMs : waitedMs
      const isFlooded = this.waiting > FLOODED * this.#limiter.throughput * usefulMs
      if (isFlooded) this.#floodedUntil = Math.max(this.#floodedUntil, now + waitedMs)
    }
    super.leave(place)
  }

  protected override admit(waiter: Waiter, now: number): void {
    this.isWaiving = false
    const ticket = waiter.note as Ticket
    const spanMs = this.#limiter.deadlineMs / SAMPLES_PER_DEADLINE
    if (ticket.allowedMs < Infinity) this.#sampler.begin(ticket, this.active, spanMs, now)
    waiter.admit(now)
  }

  protected override hasRoom(): boolean {
    return this.isWaiving || super.hasRoom()
  }

  protected override patienceMs(leftMs: number): number {
    const untilShedMs = Math.max(leftMs * MIN_WAIT, leftMs - this.#marginMs)
    return this.#limiter.state === 'trial' ? Math.min(untilShedMs, leftMs * TRIAL_HOLD) : untilShedMs
  }

  protected override servesNewest(_oldest: Place, now: number): boolean {
    return now < this.#floodedUntil
  }

  get #marginMs(): number {
    return MARGIN * this.#limiter.targetMs
  }

  #checkLapse(now: number): void {
    if (this.active >= this.limit) this.#heldAt = now
    const { state, deadlineMs, targetMs } = this.#limiter
    const lapseMs = Math.max(LAPSE_MS, deadlineMs)
    if (now - this.#sampledAt < lapseMs && now - this.#heldAt < (state === 'trial' ? targetMs : lapseMs)) return
    this.#limiter.drop()
    this.limit = Infinity
    this.serve(now)
  }
}
