import type { Clock } from '../base/clock.ts'
import { type Link, List } from '../base/list.ts'
import { Timer } from '../base/timer.ts'
import type { Breaker } from './breaker.ts'

export type Refusal = 'breaker-open' | 'overloaded' | 'deadline'

/** A slot. Give it back once, by either method. */
export interface Permit {
  /** The work that it was for has ended. */
  release(now: number): void
  /** No work was started. */
  cancel(now: number): void
}

export interface Holder {
  /** The queue's own, from `enter` to `release`. */
  note?: unknown
}

/** Gets exactly one of the two calls, at once or later, and then in no particular async context. */
export interface Waiter extends Holder {
  admit(permit: Permit, now: number): void
  refuse(reason: Refusal, now: number): void
}

export const MAX_WAITING = 10_000
const TIME_WITHOUT_DEADLINE_MS = 10_000
// Shares of the time that a waiter had left when it came.
const HELD_UNTIL = 0.5
const NEWEST_FIRST_AT = 0.5
const SHED_AT = 0.7

class Slot implements Permit, Holder {
  readonly note: unknown
  readonly #queue: Queue

  constructor(queue: Queue, note: unknown) {
    this.#queue = queue
    this.note = note
  }

  release(now: number): void {
    this.#queue.release(now, this)
  }

  cancel(now: number): void {
    this.#queue.release(now)
  }
}

/** A waiter's place in the queue. */
export class Place implements Link<Place> {
  readonly timer = new Timer(this)
  previous: Place | undefined
  next: Place | undefined
  readonly waiter: Waiter
  readonly staleAt: number
  readonly #queue: Queue

  constructor(queue: Queue, waiter: Waiter, staleAt: number) {
    this.#queue = queue
    this.waiter = waiter
    this.staleAt = staleAt
  }

  onDue(now: number): void {
    this.#queue.expire(this, now)
  }
}

/**
 * The one place where work waits: for a slot, for an open breaker, or for a rate limit to pass.
 *
 * It is first-in first-out, which is fair and sheds nothing of a burst that fits its deadline. Once the oldest waiter
 * has used half its time the backlog is real, and it serves the newest, whose callers are still there to hear back.
 */
export class Queue {
  readonly #timer = new Timer(this)
  /** The most slots in use at once. */
  limit: number
  active = 0
  protected readonly clock: Clock
  readonly #breaker: Breaker | undefined
  readonly #patient: boolean
  readonly #places = new List<Place>()
  #resumesAt = -Infinity
  #rampMs = 0
  #resumed = 0
  #serving = false

  /** A `patient` queue sheds nothing: its waiters stay for all of their time, in any number. */
  constructor(clock: Clock, limit: number, breaker?: Breaker, patient = false) {
    this.clock = clock
    this.limit = limit
    this.#breaker = breaker
    this.#patient = patient
  }

  get waiting(): number {
    return this.#places.size
  }

  /** Whether an open breaker's calls may wait here for it to close. */
  holds(now: number): boolean {
    return !!this.#breaker?.isOpen && (this.#patient || now < this.#breaker.holdsUntil)
  }

  /** Returns a place only if the waiter has to wait. */
  enter(waiter: Waiter, leftMs: number, now: number, mayHold = true): Place | undefined {
    if (this.takeSlot(now)) return void this.admit(waiter, now)
    const open = this.#breaker?.isOpen
    if ((open && !(mayHold && this.holds(now))) || (!this.#patient && this.waiting >= MAX_WAITING)) {
      return void waiter.refuse(this.#refusal(), now)
    }
    const time = leftMs === Infinity ? TIME_WITHOUT_DEADLINE_MS : leftMs
    const place = new Place(this, waiter, this.#patient ? Infinity : now + time * NEWEST_FIRST_AT)
    place.timer.set(this.clock, now + (this.#patient ? leftMs : open ? time * HELD_UNTIL : this.patienceMs(time)), now)
    this.#places.push(place)
    this.#schedule(now)
    return place
  }

  /** Takes a slot if one can be had at once. */
  takeSlot(now: number): boolean {
    if (!this.hasRoom() || now < this.#resumesAt) return false
    if (this.#breaker?.isOpen && !this.#breaker.takeProbe(now)) return false
    this.active++
    return true
  }

  /** Takes out a waiter that has been neither admitted nor refused. */
  leave(place: Place): void {
    this.#remove(place)
  }

  /** Takes the holder too if its work ran. */
  release(now: number, _holder?: Holder): void {
    this.active--
    this.serve(now)
  }

  /** Admits no one before `at`. Those waiting then leave over `rampMs`, slowly at first. */
  resumeGently(at: number, rampMs: number): void {
    if (at < this.#resumesAt) return
    this.#resumesAt = at
    this.#rampMs = rampMs
    this.#resumed = 0
  }

  /** Admits whoever may go now. Call it after raising `limit`. */
  serve(now: number): void {
    if (this.waiting > 0 && !this.#serving) this.#serveAll(now)
  }

  #serveAll(now: number): void {
    // Work that ends at once releases its slot from inside this loop.
    this.#serving = true
    try {
      for (let oldest = this.#places.first; oldest; oldest = this.#places.first) {
        const admitted = now >= this.#nextTurnAt() && this.takeSlot(now)
        if (!admitted && (!this.#breaker?.isOpen || this.holds(now))) break
        const place = admitted && this.servesNewest(oldest, now) ? (this.#places.last as Place) : oldest
        this.#remove(place)
        this.#resumed++
        if (admitted) this.admit(place.waiter, now)
        else place.waiter.refuse('breaker-open', now)
      }
    } finally {
      this.#serving = false
      this.#schedule(now)
    }
  }

  onDue(now: number): void {
    this.serve(now)
  }

  expire(place: Place, now: number): void {
    this.leave(place)
    // One that was only waiting its turn on the ramp goes early rather than fail.
    if (this.takeSlot(now)) this.admit(place.waiter, now)
    else place.waiter.refuse(this.#patient ? 'deadline' : this.#refusal(), now)
  }

  protected admit(waiter: Waiter, now: number): void {
    waiter.admit(new Slot(this, waiter.note), now)
  }

  protected hasRoom(): boolean {
    return this.active < this.limit
  }

  /** How long a waiter with this much time waits for a slot. */
  protected patienceMs(leftMs: number): number {
    return leftMs * SHED_AT
  }

  protected servesNewest(oldest: Place, now: number): boolean {
    return now >= oldest.staleAt
  }

  #remove(place: Place): void {
    place.timer.clear()
    this.#places.remove(place)
    if (this.waiting === 0) this.#timer.clear()
  }

  #refusal(): Refusal {
    return this.#breaker?.isOpen ? 'breaker-open' : 'overloaded'
  }

  /** The rate rises steadily, so a rate limit is met with few requests in flight. */
  #nextTurnAt(): number {
    if (this.#breaker?.isOpen) return Math.max(this.#resumesAt, this.#breaker.nextProbeAt)
    return this.#resumesAt + this.#rampMs * Math.sqrt(this.#resumed / (this.#resumed + this.waiting))
  }

  #schedule(now: number): void {
    if (this.waiting === 0) return
    const turnAt = this.hasRoom() ? this.#nextTurnAt() : Infinity
    const holdEndsAt = this.#breaker?.isOpen && !this.#patient ? this.#breaker.holdsUntil : Infinity
    this.#timer.set(this.clock, Math.min(turnAt, holdEndsAt), now)
  }
}
