import type { Sample } from './sampler.ts'
import { toward } from './toward.ts'

/** A wait under this share of the deadline is left alone. */
const NEGLIGIBLE = 0.05
// A trial needs latency well above the usual, and a backlog that is long by each of these measures.
const SLOWER = 1.5
const BACKLOG_OF_USUAL = 2.5
const BACKLOG_OF_SCATTER = 7
const MIN_BACKLOG = 8
/** Behind a queue latency climbs. It does not multiply by this from one sample to the next. */
const JUMP = 2.5
/** A jump to this latency starts no trial, which would double it: callers may leave long before their deadline. */
const LONG_MS = 500
/** Quick requests come by chance, so several long polls in a row may be passed by none. */
const POLL_MEMORY_MS = 2000
/** A trial keeps this share of the backlog. */
const CUT = 0.35
/** It leaves a request this share of the typical deadline. */
const UNTOUCHED = 0.78
/** A request that comes with less than this share was not just held by another guard: it is hurried, or a retry. */
const IMPATIENT = 0.7
/** Latency over this share of the deadline leaves no time to hold anyone, and is more than a trial aims for. */
const SLOW = 0.3
// A proof: the line and its latency fall below the first share of their peak, and throughput stays above the second.
const FALLEN = 2 / 3
const SUSTAINED = 0.6
/** The target is this many times a latency that kept the service busy, and at most this share of the deadline. */
const HEADROOM = 1.4
const MAX_TARGET = 0.7
/** The limit aims this many times above the target, and after a miss as far below. */
const SWING = 1.25
const MAX_MISSES = 4
/** The weight that earlier samples keep in throughput. */
const MEMORY = 0.8

interface Trial {
  /** The latency when it began. */
  readonly firstMs: number
  /** The line that it allows. */
  readonly room: number
  /** The sample that met the longest line. */
  peak: Sample
  bestThroughput: number
}

/** A lucky request is fast too, but overtakes most of those before it. */
const stoodInLine = ({ ahead }: Sample, line: number) => ahead > line / 2

/**
 * Finds a queue that cannot be seen, and the limit that keeps it short.
 *
 * Requests that pile up may be in a queue, or the service may only have become slower. No watching can tell which, so
 * a `trial` cuts the number in flight. A queue answers as many as before, and sooner: the limit is `proved`. Any other
 * service answers fewer, and the limit is dropped. By Little's law a limit is throughput times the latency wanted.
 */
export class Limiter {
  state: 'off' | 'trial' | 'proved' = 'off'
  limit = Infinity
  /** About the median of what requests are allowed. 0 until one has ended. */
  deadlineMs = 0
  /** The time that the latest sample needed. */
  latencyMs = 0
  /** The latency that a request can expect once it has a slot. */
  targetMs = 0
  /** Requests that end in a millisecond. */
  throughput = 0
  readonly #scatter: () => number
  #trial!: Trial
  #ended = 0
  #spentMs = 0
  #usualMs = 0
  /** The latency that it last jumped to, or that refuted a limit. An upload may be late for no other reason. */
  #ownMs = 0
  /** Requests in flight that others overtake, such as long polls, plus one. They are no part of the line. */
  #usualBystanders = 1
  /** A request that began earlier cannot show what the limit does. */
  #changedAt = 0
  #sawPollAt = -Infinity
  #misses = 0
  #reviewedMs = 0

  constructor(scatter: () => number) {
    this.#scatter = scatter
  }

  /** How long a trial may hold a request. The holds of guards in a chain do not add up, as each leaves the same time. */
  holdMs(leftMs: number): number {
    if (this.#trial.firstMs > SLOW * this.deadlineMs) return 0
    return Math.max(0, Math.min(leftMs, this.deadlineMs) - UNTOUCHED * this.deadlineMs)
  }

  learn(sample: Sample, active: number, now: number): void {
    const { load, ahead, latencyMs, allowedMs, isLate, isCutOff } = sample
    if (!this.deadlineMs || (this.state === 'off' && !isLate)) this.#learnDeadline(allowedMs)
    if (sample.wasOvertaken && this.#isLong(latencyMs)) {
      this.#sawPollAt = now
      if (this.state === 'trial' && this.#isLong(this.#trial.firstMs)) this.drop()
    }
    // An impatient caller says nothing of the service. Timeouts all take as long, and so say nothing of a limit.
    if ((isLate && allowedMs < IMPATIENT * this.deadlineMs) || (isCutOff && this.state !== 'off')) return

    const memory = this.state === 'off' ? 0 : MEMORY
    this.#ended = this.#ended * memory + ahead
    this.#spentMs = this.#spentMs * memory + latencyMs
    this.throughput = this.#ended / this.#spentMs
    if (latencyMs > JUMP * this.latencyMs || latencyMs < this.#ownMs / JUMP) this.#ownMs = latencyMs
    this.latencyMs = isCutOff ? allowedMs : latencyMs
    const bystanders = Math.max(0, load - ahead)
    const line = load + 1 - this.#usualBystanders
    this.#usualBystanders = toward(this.#usualBystanders, bystanders + 1, 1.1)

    if (this.state === 'off') this.#watch(sample, active - bystanders, now)
    else if (this.state === 'trial') this.#judge(sample, line, now)
    else if (now - latencyMs >= this.#changedAt) this.#review(sample, line, now)

    if (this.state === 'off') return
    if (this.state === 'trial') this.targetMs = Math.min(this.#trial.room / this.throughput, SLOW * this.deadlineMs)
    const swing = this.state === 'trial' ? 1 : this.#misses > 0 ? 1 / SWING : SWING
    this.limit = bystanders + Math.ceil(this.throughput * this.targetMs * swing)
  }

  drop(): void {
    this.state = 'off'
    this.limit = Infinity
  }

  #learnDeadline(allowedMs: number): void {
    // Were it quick to follow requests that another guard has held, they would soon be held here again.
    const mayHaveBeenHeld = allowedMs < this.deadlineMs && allowedMs > IMPATIENT * this.deadlineMs
    this.deadlineMs = toward(this.deadlineMs, allowedMs, mayHaveBeenHeld ? 1.001 : 1.1)
  }

  /** Whether a trial at this latency would shed, and so would shed the quick requests that pass among long polls. */
  #isLong(latencyMs: number): boolean {
    return latencyMs > UNTOUCHED * this.deadlineMs
  }

  #targetAbove(latencyMs: number): number {
    return Math.max(HEADROOM * latencyMs, NEGLIGIBLE * this.deadlineMs)
  }

  #watch(sample: Sample, backlog: number, now: number): void {
    const { latencyMs, isLate, sawStall } = sample
    const usualMs = toward(this.#usualMs, latencyMs, 1.01)
    const leastMs = Math.max(BACKLOG_OF_USUAL * usualMs, NEGLIGIBLE * this.deadlineMs)
    this.#usualMs = usualMs
    this.targetMs = this.#targetAbove(latencyMs)
    const isPilingUp = latencyMs > SLOWER * usualMs && backlog > this.throughput * leastMs
    const mayBeOwn = latencyMs < SLOWER * this.#ownMs && this.#ownMs >= (isLate ? this.deadlineMs : LONG_MS)
    const pollMemoryMs = Math.max(POLL_MEMORY_MS, 2 * this.deadlineMs)
    const mayBePoll = this.#isLong(latencyMs) && now - this.#sawPollAt < latencyMs + pollMemoryMs
    const isSuspect = (isLate || isPilingUp) && !mayBeOwn && !mayBePoll && !sawStall
    if (!isSuspect || backlog < MIN_BACKLOG || backlog < BACKLOG_OF_SCATTER * this.#scatter()) return
    this.state = 'trial'
    this.#changedAt = now
    this.#trial = { firstMs: latencyMs, room: backlog * CUT, peak: sample, bestThroughput: 0 }
  }

  #judge(sample: Sample, line: number, now: number): void {
    const { ahead, latencyMs, isLate } = sample
    const trial = this.#trial
    const isShorter = line < FALLEN * trial.peak.ahead
    // The best, since a trial in the next service of a chain lowers it for a while, and then looks like a queue.
    const best = Math.max(trial.bestThroughput, this.throughput)
    // The first samples may have begun before a slowdown.
    if (now - this.#changedAt > trial.firstMs / 2) trial.bestThroughput = best
    // While answers are late nothing gets past the limit, so a shorter line is still to come.
    if (now - latencyMs < this.#changedAt || (isLate && !isShorter)) {
      if (line >= trial.peak.ahead) trial.peak = sample
      return
    }
    const isFaster = latencyMs < FALLEN * trial.peak.latencyMs
    const isSustained = stoodInLine(sample, line) && ahead / latencyMs > SUSTAINED * best
    // After late answers callers back off, and throughput falls for that reason.
    if (!(isShorter && isFaster && (isSustained || trial.peak.isLate))) return this.#refute()
    this.state = 'proved'
    this.#changedAt = now
    this.#misses = 0
    // After a large burst the line is still far longer than it needs to be. The first sample came before most of it.
    const busyMs = Math.max(Math.min(latencyMs, 2 * trial.firstMs), MIN_BACKLOG / this.throughput)
    this.targetMs = Math.min(this.#targetAbove(busyMs), MAX_TARGET * this.deadlineMs)
  }

  /**
   * The swing keeps the proof alive. Behind a queue, latency follows it from one side of the target to the other.
   * Anywhere else latency stays below, and the limit grows until it holds no one, or stays above, and refutes it.
   */
  #review(sample: Sample, line: number, now: number): void {
    const isInLine = stoodInLine(sample, line)
    const roseAfterCut = this.#misses > 0 && sample.latencyMs > SWING * this.#reviewedMs
    this.#changedAt = now
    this.#reviewedMs = isInLine ? sample.latencyMs : Infinity
    // With so few in flight, a line cannot be told from luck.
    if (this.throughput * this.targetMs < MIN_BACKLOG / 2) this.drop()
    else if (isInLine && sample.latencyMs <= this.targetMs) this.#misses = 0
    else if (++this.#misses >= MAX_MISSES || roseAfterCut) this.#refute()
  }

  /** The latency is the service's own, so the next trial waits until it has risen further. */
  #refute(): void {
    this.#usualMs = Math.max(this.latencyMs, this.#trial.firstMs)
    this.#ownMs = this.latencyMs
    this.drop()
  }
}
