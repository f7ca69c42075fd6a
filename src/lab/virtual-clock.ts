import { setImmediate as promisesSettle } from 'node:timers/promises'
import type { Clock } from '../base/clock.ts'
import { Heap, type Scheduled } from './heap.ts'

interface VirtualTimer extends Scheduled {
  readonly callback: () => void
}

/**
 * A clock that moves only when told to, so an hour of retries takes milliseconds and always goes the same way.
 *
 * @example
 * const clock = new VirtualClock()
 * const result = await clock.run(policy({ clock }).retry(flakyOperation))
 */
export class VirtualClock implements Clock {
  readonly #alarms = new Heap<VirtualTimer>()
  #now = 0

  now(): number {
    return this.#now
  }

  setTimer(callback: () => void, ms: number): () => void {
    const alarm = { dueAt: this.#now + Math.max(0, ms), order: 0, heapIndex: -1, callback }
    this.#alarms.add(alarm)
    return () => this.#alarms.remove(alarm)
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.setTimer(resolve, ms))
  }

  /** Fires the next timer if it is due by `limit`, and says whether there was one. Promises do not get to run. */
  step(limit = Infinity): boolean {
    const alarm = this.#alarms.first
    if (!alarm || alarm.dueAt > limit) return false
    this.#alarms.remove(alarm)
    this.#now = alarm.dueAt
    alarm.callback()
    return true
  }

  /** Moves on by `ms`, and lets promises run after each timer. */
  async advance(ms: number): Promise<void> {
    await this.run(this.sleep(ms))
    while (this.step(this.#now)) await promisesSettle()
  }

  /** Moves on until the promise settles. Rejects if nothing on this clock is left that could settle it. */
  async run<T>(promise: Promise<T>): Promise<T> {
    let settled = false
    const done = () => {
      settled = true
    }
    promise.then(done, done)
    do await promisesSettle()
    while (!settled && this.step())
    if (!settled) throw new Error('The virtual clock has no timer left, and the promise is still pending')
    return promise
  }
}
