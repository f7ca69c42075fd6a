import type { Clock } from '../base/clock.ts'
import type { Failure } from '../engine/failure.ts'

/** A write that has left, as the scopes around it count it. Negative numbers take it back. */
export interface WriteCount {
  writes: number
  unrepeatable: number
  /** The idempotency key that its author chose. */
  key?: string
  /** Writes with such a key that may have taken effect. */
  keyed?: number
}

/** A scope, or something that makes its scope only when asked. */
export interface Scoped {
  readonly scope: Scope
}

/** Spent scopes drop out, or a job that starts its next run from inside the last would chain them for ever. */
export const liveScope = (scope: Scope | undefined): Scope | undefined => (scope?.isSpent() ? scope.parent : scope)

/**
 * What surrounds a call: an enclosing attempt, an incoming request, `withDeadline` or `withoutRetries`.
 * Deadlines and the order to fail fast flow down the chain of scopes. Writes and give-ups flow up.
 */
export class Scope implements Scoped {
  /** Writes that have left from inside. */
  writes = 0
  /** Those of them that would take effect twice if the code inside ran again. */
  unrepeatable = 0
  /** A call inside has retried and given up, or refused to retry. */
  retriedBelow = false
  /** A failure that a call inside left for a layer above to retry. */
  failureBelow: Failure | undefined
  /** Its work is over, so whatever that work left running is no longer bound by it. */
  closed = false
  /** Whether calls inside fail fast: `always`, or while the layer `above` could still repeat them. */
  failFast: 'always' | 'above' | undefined
  deadline: number
  readonly clock: Clock
  #parent: Scope | undefined
  #finalBelow = false

  constructor(parent: Scope | undefined, clock: Clock, deadline: number, failFast?: Scope['failFast']) {
    this.#parent = parent
    this.clock = clock
    this.deadline = deadline
    this.failFast = failFast
  }

  get scope(): Scope {
    return this
  }

  get parent(): Scope | undefined {
    this.#parent = liveScope(this.#parent)
    return this.#parent
  }

  /** Whether the code inside must not run again, however much later. */
  get isFinal(): boolean {
    return this.#finalBelow || this.unrepeatable > 0
  }

  /** The earliest deadline of this scope and those around it. It can move later, so read it again when it is due. */
  deadlineOn(clock: Clock, forBody = false): number {
    const own = this.closed ? Infinity : this.ownDeadline(forBody)
    const here = clock === this.clock ? own : own - this.clock.now() + clock.now()
    return Math.min(here, this.parent?.deadlineOn(clock, forBody) ?? Infinity)
  }

  /** `coordinated` is false for a policy that ignores other layers. */
  failsFast(coordinated: boolean): boolean {
    const own = this.failFast === 'always' || (this.failFast === 'above' && coordinated && this.unrepeatable === 0)
    return (own && !this.closed) || !!this.parent?.failsFast(coordinated)
  }

  countWrite(count: WriteCount): void {
    this.writes += count.writes
    this.unrepeatable += count.unrepeatable
    this.parent?.countWrite(count)
  }

  /** A write inside has begun (1) or ended (-1). */
  countInFlight(change: 1 | -1): void {
    this.parent?.countInFlight(change)
  }

  /** Whether a write may leave. An attempt says no to one that another attempt of its call would double. */
  acceptsWrite(key: string | undefined): boolean {
    return this.parent?.acceptsWrite(key) ?? true
  }

  reportGiveUp(failure: Failure): void {
    if (failure.isFinal) this.#finalBelow = true
    if (failure.retriedBelow) this.retriedBelow = true
    else this.failureBelow = failure
    this.parent?.reportGiveUp(failure)
  }

  isSpent(): boolean {
    return this.closed
  }

  protected ownDeadline(_forBody: boolean): number {
    return this.deadline
  }
}
