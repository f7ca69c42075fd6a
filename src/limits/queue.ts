import type { Clock } from '../base/clock.ts'
import { type Link, List } from '../base/list.ts'
import { type Sleeper, Timer } from '../base/timer.ts'
import type { Breaker } from './breaker.ts'
import { FixedLimit, type Limit, type Requester, type Ticket } from './limit.ts'
import type { Rate } from './rate.ts'

export type Refusal = 'breaker-open' | 'overloaded' | 'deadline'

/** A slot. Give it back once, by either method. */
export interface Permit {
  /** The work that it was for has ended. */
  release(now: number): void
  /** No work was started. */
  cancel(now: number): void
}

/** Gets exactly one of the two calls, at once or later, and then in no particular async context. */
export interface Waiter {
  readonly requester?: Requester
  admit(permit: Permit, now: number): void
  refuse(reason: Refusal, now: number): void
}

/** A waiter's place in the queue. */
export class Place implements Link<Place>, Sleeper {
  readonly timer = new Timer(this)
  previous: Place | undefined
  next: Place | undefined
  readonly waiter: Waiter
  readonly ticket: Ticket | undefined
  readonly staleAt: number
  readonly onDue: (now: number) => void

  constructor(waiter: Waiter, ticket: Ticket | undefined, staleAt: number, onDue: Place['onDue']) {
    this.waiter = waiter
    this.ticket = ticket
    this.staleAt = staleAt
    this.onDue = onDue
  }
}

export const MAX_WAITING = 10_000
const TIME_WITHOUT_DEADLINE_MS = 10_000
// Shares of the time that a waiter had left when it came.
const HELD_UNTIL = 0.5
const NEWEST_FIRST_AT = 0.5
const SHED_AT = 0.7

class TicketPermit implements Permit {
  readonly #slot: Permit
  readonly #ticket: Ticket

  constructor(slot: Permit, ticket: Ticket) {
    this.#slot = slot
    this.#ticket = ticket
  }

  release(now: number): void {
    this.#ticket.end(now)
    this.#slot.release(now)
  }

  cancel(now: number): void {
    this.#slot.cancel(now)
  }
}

/**
 * The one place where work waits: for a slot, for an open breaker, or for a rate limit to pass.
 *
 * It is first-in first-out, which is fair and sheds nothing of a burst that fits its deadline. Once the oldest waiter
 * has used half its time the backlog is real, and it serves the newest, whose callers are still there to hear back.
 */
export class Queue {
  readonly #timer = new Timer({ onDue: (now) => this.serve(now) })
  readonly #clock: Clock
  readonly #breaker: Breaker | undefined
  readonly #patient: boolean
  readonly #rate: Rate | undefined
  readonly #places = new List<Place>()
  /** Slots are all alike, so one permit stands for any of them. */
  readonly #slot: Permit = { release: (now) => this.#free(now), cancel: (now) => this.#free(now) }
  #limit: Limit
  #active = 0
  #resumesAt = -Infinity
  #rampMs = 0
  #resumed = 0
  #serving = false

  /** A `patient` queue sheds nothing: its waiters stay for all of their time, in any number. */
  constructor(clock: Clock, limit: number | Limit, breaker?: Breaker, patient = false, rate?: Rate) {
    this.#clock = clock
    this.#limit = typeof limit === 'number' ? new FixedLimit(limit) : limit
    this.#breaker = breaker
    this.#patient = patient
    this.#rate = rate
  }

  /** The most slots in use at once. */
  get limit(): number {
    return this.#limit.slots
  }

  get active(): number {
    return this.#active
  }

  get waiting(): number {
    return this.#places.size
  }

  get #opensAt(): number {
    return this.#rate ? Math.max(this.#resumesAt, this.#rate.nextAt(this.#active)) : this.#resumesAt
  }

  /** Fixes the limit at `slots`. Work that is running keeps its slot. */
  resize(slots: number, now: number): void {
    this.#limit = new FixedLimit(slots)
    this.serve(now)
  }

  /** Whether an open breaker's calls may wait here for it to close. */
  holds(now: number): boolean {
    return !!this.#breaker?.isOpen && (this.#patient || now < this.#breaker.holdsUntil)
  }

  /** Returns a place only if the waiter has to wait. */
  enter(waiter: Waiter, leftMs: number, now: number, mayHold = true): Place | undefined {
    const ticket = this.#limit.arrive?.(this, leftMs, now, waiter.requester)
    if (this.#takeSlot(now, ticket)) return void this.#admit(waiter, ticket, now)
    const open = this.#breaker?.isOpen
    if ((open && !(mayHold && this.holds(now))) || (!this.#patient && this.waiting >= MAX_WAITING)) {
      return void waiter.refuse(this.#refusal(), now)
    }
    return this.#wait(waiter, ticket, leftMs, now)
  }

  /** Takes out a waiter that has been neither admitted nor refused. */
  leave(place: Place): void {
    this.#remove(place)
  }

  refuseAll(reason: Refusal, now: number): void {
    for (let left = this.waiting; left > 0 && this.#places.first; left--) {
      const place = this.#places.first
      this.#remove(place)
      place.waiter.refuse(reason, now)
    }
  }

  /** Admits no one before `at`. Those waiting then leave over `rampMs`, slowly at first. */
  resumeGently(at: number, rampMs: number): void {
    if (at < this.#resumesAt) return
    this.#resumesAt = at
    this.#rampMs = rampMs
    this.#resumed = 0
  }

  /** Admits whoever may go now. */
  serve(now: number): void {
    if (this.waiting > 0 && !this.#serving) this.#serveAll(now)
  }

  /** Takes a slot if one can be had at once. */
  #takeSlot(now: number, ticket?: Ticket): boolean {
    if (now < this.#opensAt || !(this.#limit.hasRoom(this.#active) || ticket?.isExempt(now))) return false
    if (this.#breaker?.isOpen && !this.#breaker.takeProbe(now)) return false
    this.#rate?.take(now)
    this.#active++
    return true
  }

  #admit(waiter: Waiter, ticket: Ticket | undefined, now: number): void {
    ticket?.start(now)
    waiter.admit(ticket ? new TicketPermit(this.#slot, ticket) : this.#slot, now)
  }

  #free(now: number): void {
    this.#active--
    this.serve(now)
  }

  #wait(waiter: Waiter, ticket: Ticket | undefined, leftMs: number, now: number): Place {
    const time = leftMs === Infinity ? TIME_WITHOUT_DEADLINE_MS : leftMs
    const open = this.#breaker?.isOpen
    const staleAt = this.#patient ? Infinity : now + time * NEWEST_FIRST_AT
    const place: Place = new Place(waiter, ticket, staleAt, (dueAt) => this.#expire(place, dueAt))
    const until = open ? now + time * HELD_UNTIL : (ticket?.waitsUntil ?? now + time * SHED_AT)
    place.timer.set(this.#clock, this.#patient ? now + leftMs : until, now)
    this.#places.push(place)
    this.#schedule(now)
    return place
  }

  #serveAll(now: number): void {
    // Work that ends at once releases its slot from inside this loop.
    this.#serving = true
    try {
      for (let oldest = this.#places.first; oldest; oldest = this.#places.first) {
        const admitted = now >= this.#nextTurnAt() && this.#takeSlot(now)
        if (!admitted && (!this.#breaker?.isOpen || this.holds(now))) break
        const newestFirst = admitted && (oldest.ticket?.isStale(now) ?? now >= oldest.staleAt)
        const place = newestFirst ? (this.#places.last as Place) : oldest
        this.#remove(place)
        this.#resumed++
        if (admitted) this.#admit(place.waiter, place.ticket, now)
        else place.waiter.refuse('breaker-open', now)
      }
    } finally {
      this.#serving = false
      this.#schedule(now)
    }
  }

  #expire(place: Place, now: number): void {
    const { waiter, ticket, timer } = place
    // One that was only waiting its turn on the ramp goes early rather than fail.
    const admitted = this.#takeSlot(now, ticket)
    if (!admitted && ticket && !this.#breaker?.isOpen && ticket.waitsUntil > now) {
      return timer.set(this.#clock, ticket.waitsUntil, now)
    }
    this.#remove(place)
    if (admitted) this.#admit(waiter, ticket, now)
    else waiter.refuse(this.#patient ? 'deadline' : this.#refusal(), now)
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
    if (this.#breaker?.isOpen) return Math.max(this.#opensAt, this.#breaker.nextProbeAt)
    const share = Math.sqrt(this.#resumed / (this.#resumed + this.waiting))
    return Math.max(this.#opensAt, this.#resumesAt + this.#rampMs * share)
  }

  #schedule(now: number): void {
    if (this.waiting === 0) return
    const turnAt = this.#limit.hasRoom(this.#active) ? this.#nextTurnAt() : Infinity
    const holdEndsAt = this.#breaker?.isOpen && !this.#patient ? this.#breaker.holdsUntil : Infinity
    this.#timer.set(this.#clock, Math.min(turnAt, holdEndsAt), now)
  }
}
