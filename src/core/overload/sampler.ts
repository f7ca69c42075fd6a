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
export class Ticket {
  readonly allowedMs: number
  readonly deadline: number
  group: Group | undefined
  /** Counts requests as they begin. */
  order = 0
  load = 0
  startedAt = 0
  endedBefore = 0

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
  begin(ticket: Ticket, load: number, spanMs: number, now: number): void {
    ticket.order = ++this.#begun
    ticket.startedAt = now
    let group = this.#group
    const isRecent = !!group && now < group.closesAt
    if (!group || !isRecent || group.size === group.room) {
      if (group && isRecent && load > 2 * MAX_GROUP && load < group.load * LOAD_STEP) return
      const room = Math.min(MAX_GROUP, Math.ceil(load / 2))
      group = this.#group = { order: ticket.order, load, room, closesAt: now + spanMs, size: 0, ended: 0 }
    }
    group.size++
    ticket.group = group
    ticket.load = load
    ticket.endedBefore = this.#ended
  }

  end({ group, order, load, startedAt, endedBefore, allowedMs, deadline }: Ticket, now: number): Sample | undefined {
    this.#skips[this.#ended++ % SCATTER_WINDOW] = Math.abs(order - this.#lastOrder - 1)
    this.#lastOrder = order
    const silentMs = now - Math.max(this.#lastEndedAt, startedAt)
    if (silentMs > Math.max(MIN_STALL_MS, STALL * allowedMs)) this.#stalledAt = now
    const spare = (deadline - now) / allowedMs
    const isCutOff = Math.abs(spare) < CUT_OFF
    if (!isCutOff) this.#lastEndedAt = now

    // A group that a later one has overtaken was slow for reasons of its own.
    if (!group || group.order <= this.#reported || now <= startedAt) return
    if (++group.ended * 2 < (now < group.closesAt ? group.room : group.size)) return
    this.#reported = group.order
    const ahead = this.#ended - endedBefore
    const sawStall = this.#stalledAt > startedAt
    return { load, ahead, latencyMs: now - startedAt, allowedMs, isLate: spare < CUT_OFF, isCutOff, sawStall }
  }
}
