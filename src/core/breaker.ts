import { type Link, List } from './list.ts'

export interface BreakerOptions {
  /** Transient failures in a row that open it. Default 20. */
  failures?: number
  /** How long after opening it holds calls instead of failing them. Default 1000. */
  holdMs?: number
  /** A fixed time between probes. By default a tenth of the time it has been open, from 25 ms to 1 s. */
  cooldownMs?: number
}

export const BREAKER_DEFAULTS = { failures: 20, holdMs: 1000 }

/** What an attempt says about the dependency's health. */
export type Verdict = 'success' | 'failure' | 'neutral'

/** An attempt in flight. */
export interface Ticket extends Link<Ticket> {
  readonly sequence: number
  /** Failures sent between the pending attempt before this one and this one. */
  failuresBefore: number
}

/**
 * Opens on a run of failures in the order they were sent. Failures return faster than successes, so counting them as
 * they finish would open it on a dependency that mostly works.
 */
export class Breaker {
  isOpen = false
  openedAt = -Infinity
  nextProbeAt = 0
  readonly #failures: number
  readonly #holdMs: number
  readonly #cooldownMs: number | undefined
  readonly #random: () => number
  readonly #pending = new List<Ticket>()
  #failuresAfterPending = 0
  #sent = 0
  /** Results up to here say nothing: a later attempt has succeeded, or the breaker has changed state since. */
  #staleUpTo = 0

  constructor(options: BreakerOptions, random: () => number) {
    this.#failures = options.failures ?? BREAKER_DEFAULTS.failures
    this.#holdMs = options.holdMs ?? BREAKER_DEFAULTS.holdMs
    this.#cooldownMs = options.cooldownMs
    this.#random = random
  }

  get holdsUntil(): number {
    return this.openedAt + this.#holdMs
  }

  /** Probes go by time alone, so one that hangs or is cancelled cannot leave the breaker stuck. */
  takeProbe(now: number): boolean {
    if (now < this.nextProbeAt) return false
    const interval = Math.min(1000, Math.max(25, (now - this.openedAt) / 10))
    this.nextProbeAt = now + (this.#cooldownMs ?? interval * (0.75 + this.#random() / 2))
    return true
  }

  send(): Ticket {
    const failuresBefore = this.#failuresAfterPending
    const ticket: Ticket = { sequence: ++this.#sent, failuresBefore, previous: undefined, next: undefined }
    this.#failuresAfterPending = 0
    this.#pending.push(ticket)
    return ticket
  }

  /** Returns whether this result opened or closed the breaker. */
  record(ticket: Ticket, verdict: Verdict, now: number): boolean {
    const { next } = ticket
    this.#pending.remove(ticket)
    if (ticket.sequence <= this.#staleUpTo) return false
    if (verdict === 'success') {
      this.#staleUpTo = ticket.sequence
      return this.isOpen && this.#toggle(now)
    }
    if (this.isOpen) return false
    // With this attempt no longer pending, the runs on either side of it join.
    const added = ticket.failuresBefore + (verdict === 'failure' ? 1 : 0)
    if (next) next.failuresBefore += added
    else this.#failuresAfterPending += added
    return (next?.failuresBefore ?? this.#failuresAfterPending) >= this.#failures && this.#toggle(now)
  }

  #toggle(now: number): true {
    this.isOpen = !this.isOpen
    this.#staleUpTo = this.#sent
    this.#failuresAfterPending = 0
    if (this.isOpen) {
      this.openedAt = this.nextProbeAt = now
      this.takeProbe(now)
    }
    return true
  }
}
