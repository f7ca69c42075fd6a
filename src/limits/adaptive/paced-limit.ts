import type { Performance } from 'node:perf_hooks'
import type { Clock } from '../../base/clock.ts'
import type { Limit, QueueView, Requester, Ticket } from '../limit.ts'
import { AdaptiveLimit } from './adaptive-limit.ts'

// Taken now, so that fake timers installed later cannot strand a request.
const nextTurn = globalThis.setImmediate
const loopTimes = (performance as unknown as Performance).eventLoopUtilization?.bind(performance)

/** Whether this runtime tells how busy its event loop is. */
export const canPace = !!nextTurn && !!loopTimes

/** The loop is judged over at least this long, and this many requests. */
const WINDOW_MS = 50
const WINDOW_REQUESTS = 8
const SATURATED = 0.95
/** Reading and refusing a request takes a few tenths of a millisecond, which is wasted on cheaper ones than this. */
const MIN_COST_MS = 4
/** A connection is accepted on one turn and read on the next. */
const QUIET_TURNS = 2
const MAX_READING_MS = 25

/**
 * For handlers that fill the event loop. Their backlog is in the kernel, where a request ages unseen, and Node accepts
 * one connection a turn. So while the loop is saturated, reading comes before working: requests start only once no
 * more are arriving, which moves the backlog into the queue.
 */
export class PacedLimit implements Limit {
  readonly #limit = new AdaptiveLimit()
  readonly #clock: Clock
  #queue!: QueueView
  #isSaturated = false
  #isPacing = false
  #judged = { at: -Infinity, started: 0, idle: 0, active: 0 }
  /** Set while turns of the loop are being counted. */
  #readingSince: number | undefined
  #quietTurns = 0
  /** While pacing, a request may start only if fewer than this have. */
  #mayStart = 0

  constructor(clock: Clock) {
    this.#clock = clock
  }

  get slots(): number {
    return this.#limit.slots
  }

  /** One that lacks nothing but a turn gets it later. */
  hasRoom(active: number): boolean {
    if (!this.#limit.hasRoom(active)) return false
    if (!this.#isPacing || this.#limit.started < this.#mayStart) return true
    if (this.#readingSince === undefined) {
      this.#readingSince = this.#clock.now()
      nextTurn(this.#onTurn)
    }
    return false
  }

  arrive(queue: QueueView, leftMs: number, now: number, requester?: Requester): Ticket {
    this.#queue = queue
    this.#quietTurns = -1
    this.#judgeLoop(now)
    const ticket = this.#limit.arrive(queue, leftMs, now, requester)
    // In a slow service a request has little time to spare, and would be shed while it waited only for its turn.
    this.#isPacing = this.#isSaturated && (this.slots < Infinity || ticket.waitsUntil >= now + leftMs / 2)
    if (!this.#isPacing) queue.serve(now)
    return ticket
  }

  #judgeLoop(now: number): void {
    const last = this.#judged
    const { started } = this.#limit
    if (started - last.started < WINDOW_REQUESTS || now - last.at < WINDOW_MS) return
    const { active, idle } = loopTimes()
    const activeMs = active - last.active
    const isBusy = activeMs > SATURATED * (activeMs + idle - last.idle)
    this.#isSaturated = isBusy && activeMs > MIN_COST_MS * (started - last.started)
    this.#judged = { at: now, started, idle, active }
  }

  readonly #onTurn = (): void => {
    let now = this.#clock.now()
    const readMs = now - (this.#readingSince as number)
    if (++this.#quietTurns < QUIET_TURNS && readMs < MAX_READING_MS) return void nextTurn(this.#onTurn)
    // Work gets as long as reading took, so that a loop that is slow for other reasons does not starve it.
    const until = now + readMs
    try {
      do {
        this.#mayStart = this.#limit.started + 1
        this.#queue.serve(now)
        now = this.#clock.now()
      } while (this.#limit.started === this.#mayStart && now < until)
    } finally {
      this.#mayStart = 0
      this.#quietTurns = 0
      this.#readingSince = undefined
      // Asks for the next turn, if anyone still waits.
      this.#queue.serve(now)
    }
  }
}
