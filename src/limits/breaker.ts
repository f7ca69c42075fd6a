export interface BreakerOptions {
  /** Transient failures in a row that open it. Default 20. */
  failures?: number
  /** How long after opening it holds calls instead of failing them. Default 1000. */
  holdMs?: number
  /** A fixed time between probes. By default a tenth of the time since the failures began, from 25 ms to 1 s. */
  cooldownMs?: number
}

export const BREAKER_DEFAULTS = { failures: 20, holdMs: 1000 }

/** What an attempt says about the dependency's health. */
export type Health = 'success' | 'failure' | 'neutral'

/** Attempts sent one after another, all of which have ended and none with success. */
interface Streak {
  readonly first: number
  readonly last: number
  readonly failures: number
}

/**
 * Opens on a run of failures in the order they were sent. Failures return faster than successes, so counting them as
 * they finish would open it on a dependency that mostly works.
 */
export class Breaker {
  isOpen = false
  openedAt = -Infinity
  nextProbeAt = 0
  /** The last ticket given before it opened or closed. */
  changedAtTicket = 0
  readonly #failures: number
  readonly #holdMs: number
  readonly #cooldownMs: number | undefined
  readonly #random: () => number
  /** By the ticket at either end. Each is taken when the attempt after it ends, so they never pile up. */
  readonly #runs = new Map<number, Streak>()
  #sent = 0
  /** When the run of failures began that opened it, which for a quiet caller is long before. */
  #failingSince = Infinity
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
    const interval = Math.min(1000, Math.max(25, (now - this.#failingSince) / 10))
    this.nextProbeAt = now + (this.#cooldownMs ?? interval * (0.75 + this.#random() / 2))
    return true
  }

  /** Gives an attempt its ticket: its place in the order sent. */
  send(): number {
    return ++this.#sent
  }

  /** Whether an attempt sent after this one has succeeded, with no opening or closing since. */
  hasSucceededAfter(ticket: number): boolean {
    return ticket > this.changedAtTicket && ticket < this.#staleUpTo
  }

  /** Returns whether this result opened or closed the breaker. */
  record(ticket: number, verdict: Health, now: number): boolean {
    const before = this.#runs.size > 0 ? this.#takeRun(ticket - 1) : undefined
    if (ticket <= this.#staleUpTo) return false
    if (verdict === 'failure') this.#failingSince = Math.min(this.#failingSince, now)
    if (verdict !== 'success') return !this.isOpen && this.#join(before, ticket, verdict) && this.#toggle(now)
    this.#staleUpTo = ticket
    this.#failingSince = Infinity
    return this.isOpen && this.#toggle(now)
  }

  /** With this attempt no longer pending, the runs on either side of it join. Returns whether that is enough to open. */
  #join(before: Streak | undefined, ticket: number, verdict: Health): boolean {
    const after = this.#takeRun(ticket + 1)
    const failures = (before?.failures ?? 0) + (verdict === 'failure' ? 1 : 0) + (after?.failures ?? 0)
    const run = { first: before?.first ?? ticket, last: after?.last ?? ticket, failures }
    this.#runs.set(run.first, run).set(run.last, run)
    return failures >= this.#failures
  }

  #takeRun(ticket: number): Streak | undefined {
    const run = this.#runs.get(ticket)
    if (!run) return
    this.#runs.delete(run.first)
    this.#runs.delete(run.last)
    return run
  }

  #toggle(now: number): true {
    this.isOpen = !this.isOpen
    this.#staleUpTo = this.changedAtTicket = this.#sent
    this.#runs.clear()
    if (this.isOpen) {
      this.openedAt = this.nextProbeAt = now
      this.takeProbe(now)
    }
    return true
  }
}
