import type { Answers } from './answers.ts'
import { toward } from './callers.ts'
import { Trial } from './trial.ts'

// Shares of the time that callers stay.
const NEAR = 0.9
const SLOW = 0.5
export const MAX_DELAY = 0.2
const EARLY = 0.1
const NEGLIGIBLE = 0.05
const TRIAL_LASTS = 1.5
/** Latency has risen once it is this many times what it was. */
export const RISEN = 1.5
/** A change by this factor is sudden. */
const SHARP = 2.8
/** A silence is a pause if this many answers were due in it. */
const PAUSE_ANSWERS = 20
/** One instance of a fleet seldom has so long a line so early. Its trial would prove nothing, and blind it meanwhile. */
const TRIAL_LINE = 32
/** A trial's delay is this many latencies, and is kept up for this many times its length. */
const TRIAL_DELAY = 4
/** Callers may leave long before their deadline, which no one knows until they do. So a trial is kept short. */
const MAX_TRIAL_DELAY_MS = 1000

/**
 * Says when a limit is needed: when answers come near the deadline, and more is in flight than can be answered in time.
 * Every instance of a fleet sees that at once. Before then it only delays requests, by less than they have to spare.
 */
export class Lookout {
  delayMs = 0
  trial: Trial | undefined
  /** A latency that the service has with no queue: the one that it last jumped to, or that a limit could not lower. */
  ownMs = 0
  readonly #answers: Answers
  #usualMs = 0
  #previous = { at: 0, latencyMs: 0 }
  #begunBeforePause = 0

  constructor(answers: Answers) {
    this.#answers = answers
  }

  rest(): void {
    this.trial = undefined
    this.delayMs = 0
  }

  /** Call it at each answer. `pending` counts requests in flight and waiting. */
  seesOverload(pending: number, staysMs: number, now: number): boolean {
    const { median, last, throughput, started } = this.#answers
    const { latencyMs } = median
    this.#note(staysMs, now)
    const line = pending - median.bystanders
    const nextMs = line / throughput
    if (this.trial && this.#proves(this.trial, line, staysMs, now)) return true
    const isPiling = nextMs > staysMs && latencyMs > RISEN * this.ownMs && median.order > this.#begunBeforePause
    // The median lags by two answers, which is long for one instance of many.
    const latestMs = Math.max(latencyMs, last.ahead < RISEN * last.load ? last.latencyMs : 0)
    const isSteep = isPiling && nextMs > SHARP * latencyMs && latestMs > SLOW * staysMs
    if (isSteep ? latestMs > (1 - MAX_DELAY) * staysMs : isPiling && latencyMs > NEAR * staysMs) return true
    if (isSteep) this.trial = undefined
    if (this.trial) return false
    this.delayMs = isSteep ? MAX_DELAY * staysMs : 0
    const isRising = latencyMs > RISEN * this.#usualMs && nextMs > Math.max(RISEN * latencyMs, NEGLIGIBLE * staysMs)
    if (isRising && line >= TRIAL_LINE && latencyMs < EARLY * staysMs) {
      this.trial = new Trial(started, line, now)
      this.delayMs = Math.min(MAX_DELAY * staysMs, TRIAL_DELAY * latencyMs, MAX_TRIAL_DELAY_MS)
    }
    return false
  }

  /** Behind a queue latency climbs. A jump is the service's own, and the backlog of a pause clears by itself. */
  #note(staysMs: number, now: number): void {
    const { median, throughput, started } = this.#answers
    const { latencyMs } = median
    if (latencyMs > SHARP * this.#previous.latencyMs || SHARP * latencyMs < this.ownMs) this.ownMs = latencyMs
    const isPause = now - this.#previous.at > Math.max(MAX_DELAY * staysMs, PAUSE_ANSWERS / throughput)
    // The start of a trial's delay leaves such a silence too.
    if (isPause && (!this.trial || this.trial.isQueue)) this.#begunBeforePause = started
    this.#usualMs = toward(this.#usualMs, latencyMs)
    this.#previous = { at: now, latencyMs }
  }

  /** A queue that is proved needs no late answers, but is still left alone for as long as it can answer all in time. */
  #proves(trial: Trial, line: number, staysMs: number, now: number): boolean {
    trial.answers++
    // Uneven latency can prove a queue by chance, so the delay ends long before the proof does.
    if (now - trial.startedAt > TRIAL_DELAY * this.delayMs) this.delayMs = 0
    if (trial.isQueue === false || now - trial.startedAt > TRIAL_LASTS * staysMs) this.rest()
    return !!trial.isQueue && line > trial.throughput(now) * staysMs
  }
}
