/** What a limit may know of the queue that it is plugged into. */
export interface QueueView {
  readonly active: number
  readonly waiting: number
  /** Admits whoever may go now. A limit calls it when it makes room at a time of its own. */
  serve(now: number): void
}

/** Decides how much work a queue lets run at once. */
export interface Limit {
  /** The most slots in use at once. */
  readonly slots: number
  hasRoom(active: number): boolean
  /** A limit that learns from requests gives each a ticket. Without one, the queue's own rules for waiting apply. */
  arrive?(queue: QueueView, leftMs: number, now: number, requester?: Requester): Ticket
}

/** What a limit may know of a request, besides its time. */
export interface Requester {
  /** It may have a query. */
  readonly path?: string
  /** No one waits for its answer any more. */
  readonly isDeserted?: boolean
}

/** A limit's record of one request. */
export interface Ticket {
  /** When it stops waiting for a slot. That may be put off, so the queue looks again when the time comes. */
  readonly waitsUntil: number
  /** Whether it may go without a slot. Asked when it arrives, and when it stops waiting. */
  isExempt(now: number): boolean
  /** Asked of the oldest waiter: whether the newest should go first. */
  isStale(now: number): boolean
  start(now: number): void
  /** Not called if its permit was cancelled. */
  end(now: number): void
}

export class FixedLimit implements Limit {
  readonly slots: number

  constructor(slots: number) {
    this.slots = slots
  }

  hasRoom(active: number): boolean {
    return active < this.slots
  }
}
