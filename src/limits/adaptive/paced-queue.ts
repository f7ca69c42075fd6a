import type { Performance } from 'node:perf_hooks'
import type { Place, Waiter } from '../queue.ts'
import { AdaptiveQueue } from './adaptive-queue.ts'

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
 * more are arriving, which moves the backlog into this queue.
 */
export class PacedQueue extends AdaptiveQueue {
  #pacing = false
  #times = { idle: 0, active: 0 }
  #judgedAt = -Infinity
  #admitted = 0
  /** Set while turns of the loop are being counted. */
  #readingSince: number | undefined
  #quietTurns = 0
  #mayStart = false

  override enter(waiter: Waiter, leftMs: number, now: number, mayHold?: boolean): Place | undefined {
    if (this.#admitted >= WINDOW_REQUESTS && now - this.#judgedAt >= WINDOW_MS) this.#judgeLoop(now)
    this.#quietTurns = -1
    const place = super.enter(waiter, leftMs, now, mayHold)
    if (place) this.#read(now)
    return place
  }

  override serve(now: number): void {
    super.serve(now)
    if (this.#pacing) this.#read(now)
  }

  /** In a slow service a request has little time to spare, and would be shed while it waited only for its turn. */
  protected override isExempt(leftMs: number): boolean {
    return super.isExempt(leftMs) || (this.#pacing && this.limit === Infinity && this.patienceMs(leftMs) < leftMs / 2)
  }

  protected override admit(waiter: Waiter, now: number): void {
    this.#admitted++
    this.#mayStart = false
    super.admit(waiter, now)
  }

  protected override hasRoom(): boolean {
    return this.#pacing && !this.#mayStart ? this.isWaiving : super.hasRoom()
  }

  /** Whether someone waits for nothing but a turn. */
  get #hasWork(): boolean {
    return this.#pacing && this.waiting > 0 && this.active < this.limit
  }

  #judgeLoop(now: number): void {
    const times = loopTimes()
    const activeMs = times.active - this.#times.active
    const idleMs = times.idle - this.#times.idle
    this.#pacing = activeMs > SATURATED * (activeMs + idleMs) && activeMs > MIN_COST_MS * this.#admitted
    this.#times = times
    this.#judgedAt = now
    this.#admitted = 0
    this.serve(now)
  }

  #read(now: number): void {
    if (this.#readingSince !== undefined || !this.#hasWork) return
    this.#readingSince = now
    nextTurn(this.#onTurn)
  }

  readonly #onTurn = (): void => {
    let now = this.clock.now()
    const readMs = now - (this.#readingSince as number)
    if (++this.#quietTurns < QUIET_TURNS && readMs < MAX_READING_MS) return void nextTurn(this.#onTurn)
    // Work gets as long as reading took, so that a loop that is slow for other reasons does not starve it.
    const until = now + readMs
    try {
      do {
        this.#mayStart = true
        this.serve(now)
        now = this.clock.now()
      } while (!this.#mayStart && this.#hasWork && now < until)
    } finally {
      this.#mayStart = false
      this.#quietTurns = 0
      this.#readingSince = undefined
      this.#read(now)
    }
  }
}
