import type { Clock } from '../base/clock.ts'
import { liveScope, type Scope } from '../scope/scope.ts'

/** An attempt with less time than this could do nothing. */
export const MIN_ATTEMPT_MS = 1

/** A call's time: its own, which can be paused, and what it inherits, which cannot. */
export class Deadline {
  readonly #clock: Clock
  #parent: Scope | undefined
  #at: number
  #pausedAt: number | undefined

  constructor(clock: Clock, at: number, parent: Scope | undefined) {
    this.#clock = clock
    this.#at = at
    this.#parent = parent
  }

  get parent(): Scope | undefined {
    this.#parent &&= liveScope(this.#parent)
    return this.#parent
  }

  get isPaused(): boolean {
    return this.#pausedAt !== undefined
  }

  get own(): number {
    return this.isPaused ? Infinity : this.#at
  }

  get inherited(): number {
    return this.parent?.deadlineOn(this.#clock) ?? Infinity
  }

  leftMs(now: number): number {
    return Math.min(this.own, this.inherited) - now
  }

  pause(now: number): void {
    this.#pausedAt ??= now
  }

  restart(at: number): void {
    this.#at = at
  }

  /** Returns how long it was paused. */
  resume(now: number): number {
    const pausedMs = now - (this.#pausedAt ?? now)
    this.#pausedAt = undefined
    this.#at += pausedMs
    return pausedMs
  }
}
