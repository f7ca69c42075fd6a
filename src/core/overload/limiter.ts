import type { Sample } from './sampler.ts'

/** Two samples are compared once one had this many times as many requests ahead of it. */
const STEP = 1.4
/** A change of latency this much beyond what load explains has some other cause. */
const UNEXPLAINED = 1.7
/** A request stood in line if this share of those before it ended first. */
const IN_LINE = 0.7
/** To prove a limit, latency must fall with load to below this share of its peak. */
const PROOF = 0.75
/** After a jump this large, what was proved of the service no longer holds. */
const UPHEAVAL = 3
/** A limit aims for the service's own latency times this, so that it keeps asking for more... */
const HEADROOM = 1.2
/** ...plus this share of the deadline. */
const HIDDEN_WAIT = 1 / 20
/** A trial aims lower, for a clear result. */
const TRIAL_WAIT = 1 / 40
/** A trial needs a backlog of this many times the limit, or it could not lower load by a step. */
const TRIAL_AT = 1.6
const MIN_BACKLOG = 8
/** It also needs this many times the usual latency, or any burst would start one. */
const SLOWER = 1.5
/** A service whose own latency is over this share of the deadline has no time for trials, until it is late anyway. */
const FAST_SERVICE = 0.15
/** Over this share it gets none at all: a limit that aims so near the deadline sheds more than it saves. */
const SLOW_SERVICE = 0.3
/** One sample may be noise, and a limit dropped in error lets the whole backlog through. */
const MAX_DOUBTS = 3
/** How far one lucky sample can lower the service's own latency. */
const BASE_STEP = 1.05
/** How far one sample can move the usual latency, the usual bystanders and the typical deadline. */
const USUAL_STEP = 1.01
const BYSTANDER_STEP = 1.1
const DEADLINE_STEP = 1.2
/** A request that ends within this share of its time from the deadline was probably cut off. */
const CUT_OFF = 0.02

/** What latency did between two samples: it `followed` load, stayed `flat` as load moved, or `jumped` by itself. */
type Change = 'followed' | 'flat' | 'jumped' | undefined

function compare(from: Sample, to: Sample): Change {
  const ahead = to.ahead / from.ahead
  const latency = to.latencyMs / from.latencyMs
  if (latency > UNEXPLAINED * Math.max(ahead, 1) || latency < Math.min(ahead, 1) / UNEXPLAINED) return 'jumped'
  if (ahead < STEP && ahead > 1 / STEP) return undefined
  // More requests end during a slow one than during a fast one, queue or not. In a queue they were there before it.
  if ((to.load - from.load) / (to.ahead - from.ahead) < 0.5) return 'jumped'
  return Math.log(latency) / Math.log(ahead) >= 0.5 ? 'followed' : 'flat'
}

/** Follows the median of a series, by moving at most `step` times toward each value. */
const toward = (known: number, value: number, step: number) =>
  known ? Math.min(known * step, Math.max(known / step, value)) : value

/**
 * Finds a queue that cannot be seen, and the limit that keeps it short.
 *
 * Requests that pile up may be in a queue, or the service may only have become slower. No watching can tell which, so
 * a limit goes on `trial`. It is `proved` once latency has come down with load, and dropped once it has not.
 * By Little's law the limit is throughput times the latency wanted.
 */
export class Limiter {
  state: 'off' | 'trial' | 'proved' = 'off'
  limit = Infinity
  /** About the median of what requests are allowed. 0 until one has ended. */
  deadlineMs = 0
  latencyMs = 0
  /** Requests that end in a millisecond. */
  throughput = 0
  /** The sample that others are compared with. */
  #anchor: Sample | undefined
  /** At most this much latency is the service's own: what load last failed to explain, or less if less was seen. */
  #baseMs = 0
  #usualMs = 0
  /** Requests in flight that others overtake, such as long polls. */
  #usualBystanders = 1
  #doubts = 0
  #judgedFrom = 0

  /** The latency that the limit aims for. */
  get targetMs(): number {
    return this.#baseMs * HEADROOM + this.deadlineMs * (this.state === 'trial' ? TRIAL_WAIT : HIDDEN_WAIT)
  }

  learn(sample: Sample, active: number, now: number): void {
    const { load, ahead, latencyMs, allowedMs, spareMs } = sample
    const isLate = spareMs < allowedMs * CUT_OFF
    // An impatient caller's timeouts say nothing of the service.
    if (isLate && allowedMs < this.deadlineMs / 2) return
    if (!isLate || !this.deadlineMs) this.deadlineMs = toward(this.deadlineMs, allowedMs, DEADLINE_STEP)
    // Timeouts all take as long, whatever the load, and would refute any limit.
    if (isLate && spareMs > -allowedMs * CUT_OFF && this.state !== 'off') return
    this.latencyMs = latencyMs
    this.throughput = ahead / latencyMs
    this.#baseMs = Math.min(this.#baseMs, Math.max(latencyMs, this.#baseMs / BASE_STEP))

    const anchor = this.#anchor
    const change = anchor ? compare(anchor, sample) : 'jumped'
    const growth = latencyMs / (anchor ?? sample).latencyMs
    // A trial is judged from the top of the backlog.
    if (this.state === 'trial' ? growth > 1 : change) this.#anchor = sample
    const bystanders = Math.max(0, load - ahead)
    // No one overtakes in a queue. A lucky request in a slow service overtakes many.
    const inLine = ahead >= IN_LINE * (load - this.#usualBystanders)
    if (this.state !== 'off') this.#judge(change, growth, inLine, now)
    else this.#watch(change, inLine ? ahead + active - load : 0, isLate, now)
    this.#usualBystanders = toward(this.#usualBystanders, bystanders + 1, BYSTANDER_STEP)
    if (this.state === 'off') return

    const limit = bystanders + Math.ceil(this.throughput * this.targetMs)
    // A fast answer at low throughput shows only that few were asking.
    this.limit = latencyMs < this.targetMs && this.limit < Infinity ? Math.max(this.limit, limit) : limit
  }

  drop(): void {
    this.state = 'off'
    this.limit = Infinity
  }

  #watch(change: Change, backlog: number, isLate: boolean, now: number): void {
    if (change === 'flat' || change === 'jumped') this.#baseMs = Math.max(this.#baseMs, this.latencyMs)
    this.#usualMs = toward(this.#usualMs, this.latencyMs, USUAL_STEP)
    const hasTime = this.#baseMs < this.deadlineMs * (isLate ? SLOW_SERVICE : FAST_SERVICE)
    const isSuspect = isLate ? change === 'followed' : this.latencyMs > SLOWER * this.#usualMs
    if (hasTime && isSuspect && backlog >= Math.max(MIN_BACKLOG, TRIAL_AT * this.throughput * this.targetMs))
      this.#enter('trial', now)
  }

  #judge(change: Change, growth: number, inLine: boolean, now: number): void {
    if (this.state === 'trial' && change === 'followed' && growth < PROOF && inLine) return this.#enter('proved', now)
    if (this.state === 'proved' && change === 'jumped' && growth > UPHEAVAL) return this.#enter('trial', now)
    // A request that began earlier cannot show what the limit did.
    if (now - this.latencyMs <= this.#judgedFrom && change !== 'flat') return
    if (this.latencyMs * PROOF > this.targetMs) {
      if (this.state === 'proved') this.#judgedFrom = now
      // The proof may have come from a queue that has since gone, such as the next service's own trial.
      const isRefuted = this.state === 'proved' && change === 'flat'
      if (++this.#doubts < MAX_DOUBTS && !isRefuted) return
      this.drop()
      this.#baseMs = this.latencyMs
    } else if (this.state === 'proved' && this.latencyMs <= this.targetMs) {
      this.#judgedFrom = now
      this.#doubts = Math.max(0, this.#doubts - 1)
    }
  }

  #enter(state: 'trial' | 'proved', now: number): void {
    this.state = state
    this.#judgedFrom = now
    this.#doubts = 0
  }
}
