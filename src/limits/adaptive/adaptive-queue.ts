import { type Holder, MAX_WAITING, type Place, Queue, type Waiter } from '../queue.ts'
import { Limiter } from './limiter.ts'
import { Sampler, Ticket } from './sampler.ts'

const SAMPLES_PER_DEADLINE = 30
/** A request is shed once it has less than this many times the latency aimed for. */
const MARGIN = 1.35
/** A request allowed this many times the typical deadline, such as a long poll, is never held: it would never be shed. */
const OUTLIER = 4
/** A limit lapses when for a deadline's length, and at least this long, it has held no one or heard nothing. */
const LAPSE_MS = 2000

/**
 * A queue that sets its own limit, and has none until a `Limiter` suspects a backlog behind it.
 * Until that is proved it delays requests a little, and sheds none that could still be answered in time.
 */
export class AdaptiveQueue extends Queue {
  readonly #sampler = new Sampler()
  readonly #limiter = new Limiter(() => this.#sampler.scatter())
  #heldAt = 0
  #sampledAt = 0
  /** When the oldest waiter last gave up well before its deadline, and how long it had waited. */
  #desertedAt = -Infinity
  #desertedAfterMs = 0
  /** Set while one request is let past the limit. */
  protected isWaiving = false

  override enter(waiter: Waiter, leftMs: number, now: number, mayHold?: boolean): Place | undefined {
    waiter.note = new Ticket(leftMs, now)
    if (this.limit < Infinity) this.#checkLapse(now)
    this.isWaiving = this.isExempt(leftMs)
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

  override leave(place: Place): void {
    const now = this.clock.now()
    const { deadline, allowedMs } = place.waiter.note as Ticket
    if (!place.previous && !this.hasRoom() && deadline - now > 2 * this.#marginMs) {
      this.#desertedAt = now
      this.#desertedAfterMs = allowedMs - (deadline - now)
    }
    super.leave(place)
  }

  protected override admit(waiter: Waiter, now: number): void {
    this.isWaiving = false
    const ticket = waiter.note as Ticket
    const spanMs = this.#limiter.deadlineMs / SAMPLES_PER_DEADLINE
    if (ticket.allowedMs < Infinity) this.#sampler.begin(ticket, this.active, spanMs, now)
    super.admit(waiter, now)
  }

  /** Whether a request that arrives with this much time goes in whatever the limit. */
  protected isExempt(leftMs: number): boolean {
    const { state, deadlineMs } = this.#limiter
    return leftMs > OUTLIER * deadlineMs || (state === 'trial' && this.waiting >= MAX_WAITING)
  }

  protected override hasRoom(): boolean {
    return this.isWaiving || super.hasRoom()
  }

  protected override patienceMs(leftMs: number): number {
    return this.#limiter.state === 'trial' ? this.#limiter.holdMs(leftMs) : Math.max(0, leftMs - this.#marginMs)
  }

  /** Newest-first starves the oldest, so it lasts only while more are waiting than can be served before they leave. */
  protected override servesNewest(_oldest: Place, now: number): boolean {
    const { deadlineMs, throughput } = this.#limiter
    // Callers that leave early give no warning, so it keeps well clear of the time that they stay.
    const staysMs = now - this.#desertedAt < this.#desertedAfterMs ? this.#desertedAfterMs / 2 : deadlineMs
    return this.waiting > throughput * (staysMs - this.#marginMs)
  }

  get #marginMs(): number {
    return MARGIN * this.#limiter.targetMs
  }

  #checkLapse(now: number): void {
    if (this.active >= this.limit) this.#heldAt = now
    if (now - Math.min(this.#sampledAt, this.#heldAt) < Math.max(LAPSE_MS, this.#limiter.deadlineMs)) return
    this.#limiter.drop()
    this.limit = Infinity
    this.serve(now)
  }
}
