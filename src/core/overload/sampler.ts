/** How a typical request fared. */
export interface Sample {
  /** Requests in flight when it began, itself included. */
  readonly load: number
  /** Requests that ended while it ran, itself included. In a queue these were ahead of it; a long poll never is. */
  readonly ahead: number
  readonly latencyMs: number
  /** The time that it had when it arrived. */
  readonly allowedMs: number
  /** The time that it had when it ended. */
  readonly spareMs: number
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

/**
 * Times small groups of requests and reports the middle one of each. Grouping by start matters: after a slowdown the
 * luckiest requests end first, so latency taken in order of ending climbs as if there were a queue.
 */
export class Sampler {
  #group: Group | undefined
  #ended = 0
  #reported = 0

  /** A group begins at least once every `spanMs`. At low load, where samples are scarce, every request is in one. */
  begin(ticket: Ticket, load: number, spanMs: number, now: number): void {
    let group = this.#group
    const isRecent = !!group && now < group.closesAt
    if (!group || !isRecent || group.size === group.room) {
      if (group && isRecent && load > 2 * MAX_GROUP && load < group.load * LOAD_STEP) return
      const room = Math.min(MAX_GROUP, Math.ceil(load / 2))
      group = this.#group = { order: (group?.order ?? 0) + 1, load, room, closesAt: now + spanMs, size: 0, ended: 0 }
    }
    group.size++
    ticket.group = group
    ticket.load = load
    ticket.startedAt = now
    ticket.endedBefore = this.#ended
  }

  end({ group, load, startedAt, endedBefore, allowedMs, deadline }: Ticket, now: number): Sample | undefined {
    this.#ended++
    // A group that a later one has overtaken was slow for reasons of its own.
    if (!group || group.order <= this.#reported || now <= startedAt) return
    if (++group.ended * 2 < (now < group.closesAt ? group.room : group.size)) return
    this.#reported = group.order
    return { load, ahead: this.#ended - endedBefore, latencyMs: now - startedAt, allowedMs, spareMs: deadline - now }
  }
}
