import { toward } from './toward.ts'

/** How a typical request fared. */
export interface Sample {
  /** Requests in flight when it began, itself included. */
  readonly load: number
  /** Requests that ended while it ran, itself included. In a queue these were ahead of it; a long poll never is. */
  readonly ahead: number
  readonly latencyMs: number
  /** The time that it had when it arrived. */
  readonly allowedMs: number
  /** It ended at its deadline or later. */
  readonly isLate: boolean
  /** It ended at its deadline, and so probably with no answer. */
  readonly isCutOff: boolean
  /** Answers stopped for a while as it ran. A backlog left by a pause clears by itself. */
  readonly sawStall: boolean
  /** More than a few of those that ended while it ran had waited in no line. */
  readonly wasOvertaken: boolean
}

/** Requests that began one after another. */
interface Group {
  readonly order: number
  readonly load: number
  readonly room: number
  readonly closesAt: number
  size: number
  ended: number
}

/** One request, from its arrival to its end. */
export class Timing {
  readonly allowedMs: number
  readonly deadline: number
  group: Group | undefined
  /** Counts requests as they begin. */
  order = 0
  load = 0
  startedAt = 0
  endedBefore = 0
  overtakersBefore = 0

  constructor(allowedMs: number, now: number) {
    this.allowedMs = allowedMs
    this.deadline = now + allowedMs
  }
}

const MAX_GROUP = 8
/** Load that has grown by this much starts a new group early, so that a steep rise is seen in several steps. */
const LOAD_STEP = 1.2
/** Silence is a stall once it has lasted this share of a request's time, and this long. */
const STALL = 0.2
const MIN_STALL_MS = 250
/** A request that ends within this share of its time from the deadline was probably cut off. */
const CUT_OFF = 0.02
const SCATTER_WINDOW = 16
/** A request has overtaken the rest if it ends before this share of those in flight when it began. */
const OVERTAKES = 0.25
/** Up to this share of overtakers, such as health checks, may pass a real line. */
const FEW = 0.03
/** A request that takes under this share of the median, such as a cache hit, went round the line. */
const BYPASS = 0.1

/**
 * Times small groups of requests and reports the middle one of each. Grouping by start matters: after a slowdown the
 * luckiest requests end first, so latency taken in order of ending climbs as if there were a queue.
 */
export class Sampler {
  /** For the latest requests to end, how far each began from the one that ended before it. */
  readonly #skips = new Float64Array(SCATTER_WINDOW).fill(Infinity)
  #group: Group | undefined
  #begun = 0
  #ended = 0
  #overtakers = 0
  /** It starts low, or a slow first request would have the next hundreds left out. */
  #medianMs = 1
  #reported = 0
  #lastOrder = 0
  #lastEndedAt = -Infinity
  #stalledAt = -Infinity

  /**
   * How many places out of turn requests now end. Behind a queue that is at most the number of workers, however long
   * the line. In a service that is only slow it grows with the number in flight, unless latency is very even.
   */
  scatter(): number {
    return this.#skips.slice().sort()[SCATTER_WINDOW / 2 + 1] as number
  }

  /** A group begins at least once every `spanMs`. At low load, where samples are scarce, every request is in one. */
  begin(timing: Timing, load: number, spanMs: number, now: number): void {
    timing.order = ++this.#begun
    timing.startedAt = now
    timing.load = load
    timing.endedBefore = this.#ended
    timing.overtakersBefore = this.#overtakers
    let group = this.#group
    const isRecent = !!group && now < group.closesAt
    if (!group || !isRecent || group.size === group.room) {
      if (group && isRecent && load > 2 * MAX_GROUP && load < group.load * LOAD_STEP) return
      const room = Math.min(MAX_GROUP, Math.ceil(load / 2))
      group = this.#group = { order: timing.order, load, room, closesAt: now + spanMs, size: 0, ended: 0 }
    }
    group.size++
    timing.group = group
  }

  end(timing: Timing, now: number): Sample | undefined {
    const { group, order, load, startedAt, allowedMs, deadline } = timing
    const latencyMs = now - startedAt
    this.#medianMs = toward(this.#medianMs, latencyMs, 1.01)
    const ahead = ++this.#ended - timing.endedBefore
    if (ahead < OVERTAKES * load) this.#overtakers++
    // When few get through a slowed line, those that go round it would make it look disorderly and fast.
    if (latencyMs < BYPASS * this.#medianMs) {
      if (group) group.size--
      return
    }
    this.#skips[this.#ended % SCATTER_WINDOW] = Math.abs(order - this.#lastOrder - 1)
    this.#lastOrder = order
    const silentMs = now - Math.max(this.#lastEndedAt, startedAt)
    if (silentMs > Math.max(MIN_STALL_MS, STALL * allowedMs)) this.#stalledAt = now
    const spare = (deadline - now) / allowedMs
    const isCutOff = Math.abs(spare) < CUT_OFF
    if (!isCutOff) this.#lastEndedAt = now

    // A group that a later one has overtaken was slow for reasons of its own.
    if (!group || group.order <= this.#reported || latencyMs <= 0) return
    if (++group.ended * 2 < (now < group.closesAt ? group.room : group.size)) return
    this.#reported = group.order
    const sawStall = this.#stalledAt > startedAt
    const wasOvertaken = this.#overtakers - timing.overtakersBefore > FEW * ahead
    const isLate = spare < CUT_OFF
    return { load, ahead, latencyMs, allowedMs, isLate, isCutOff, sawStall, wasOvertaken }
  }
}
