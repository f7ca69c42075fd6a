// The two limits on a response's body, which is read after its call has settled.
import { timeoutError } from '../../base/abort.ts'
import { type Clock, DAY_MS } from '../../base/clock.ts'
import type { CallEnd } from '../../engine/work.ts'

export type Cut = (error: Error) => void

export type Deadlines = Pick<CallEnd, 'bodyDeadline' | 'parent'>

/** Cuts at any deadline that the user set. Returns a function that stops it, which keeps nothing once it is due. */
export function cutAtDeadline(clock: Clock, { bodyDeadline, parent }: Deadlines, cut: Cut, now = clock.now()) {
  const timer: PendingCut = {}
  lookAtDeadline(timer, clock, { bodyDeadline, parent }, cut, now)
  return () => timer.stop?.()
}

interface PendingCut {
  stop?: () => void
}

/** The inherited deadline is read again when it is due, since it may have been lifted. */
function lookAtDeadline(timer: PendingCut, clock: Clock, deadlines: Deadlines, cut: Cut, now: number): void {
  timer.stop = undefined
  const at = Math.min(deadlines.bodyDeadline, deadlines.parent?.deadlineOn(clock, true) ?? Infinity)
  if (at <= now) return cut(timeoutError())
  if (at === Infinity) return
  const next = Math.min(at, now + DAY_MS)
  timer.stop = clock.setTimer(() => lookAtDeadline(timer, clock, deadlines, cut, next), next - now, true)
}

/** Cuts a body that falls silent while its reader waits. A reader that is slow itself does not count. */
export class IdleTimer {
  readonly #clock: Clock
  readonly #idleMs: number
  readonly #cut: Cut
  #dueAt = Infinity
  #stop: (() => void) | undefined

  constructor(clock: Clock, idleMs: number, cut: Cut) {
    this.#clock = clock
    this.#idleMs = idleMs
    this.#cut = cut
  }

  /** Counts the silence from now. One timer serves however many chunks arrive. */
  restart(): void {
    const now = this.#clock.now()
    this.#dueAt = now + this.#idleMs
    if (!this.#stop) this.#look(now)
  }

  stop(): void {
    this.#stop?.()
    this.#stop = undefined
  }

  #look(now: number): void {
    const at = Math.min(this.#dueAt, now + DAY_MS)
    this.#stop = at > now ? this.#clock.setTimer(() => this.#look(at), at - now, true) : undefined
    if (at <= now) this.#cut(new DOMException(`The response was silent for ${this.#idleMs} ms`, 'TimeoutError'))
  }
}
