import type { Clock } from '../base/clock.ts'
import type { Failure } from './failure.ts'
import { type Verdict, verdictOf, type Write, worstVerdict } from './verdict.ts'

/** A scope, or something that makes its scope only when asked. */
export interface Scoped {
  readonly scope: Scope
}

// Not for ever: a timer or pool first made inside a failed scope keeps that scope for good.
const SEALED_MS = 60_000

/** Spent scopes drop out, or a job that starts its next run from inside the last would chain them for ever. */
export const liveScope = (scope: Scope | undefined): Scope | undefined => (scope?.isSpent ? scope.parent : scope)

/**
 * What surrounds a call: an enclosing attempt, an incoming request, `withDeadline` or `withoutRetries`.
 * Deadlines and the order to fail fast flow down the chain of scopes. Writes and give-ups flow up.
 */
export class Scope implements Scoped {
  readonly clock: Clock
  protected deadline: number
  /** Whether calls inside fail fast: `always`, or while the layer `above` could still repeat them. */
  protected failFast: 'always' | 'above' | undefined
  #parent: Scope | undefined
  #closed = false
  #sealedUntil: number | undefined
  #writes = 0
  #unrepeatableWrites = 0
  #heard: Verdict = 'now'
  #inDoubt = false
  #failureBelow: Failure | undefined
  #stableKeys: Set<string> | undefined

  constructor(parent: Scope | undefined, clock: Clock, deadline: number, failFast?: 'always' | 'above') {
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

  /** Whether the code inside may run again: the worst of its writes and of the calls that gave up. */
  get verdict(): Verdict {
    return this.wouldRepeatWrite ? 'never' : this.#heard
  }

  get hasWritten(): boolean {
    return this.#writes > 0
  }

  get wouldRepeatWrite(): boolean {
    return this.#unrepeatableWrites > 0
  }

  /** Something inside has written, and a call then gave up with its outcome unknown. */
  get isInDoubt(): boolean {
    return this.#inDoubt
  }

  /** A failure that a call inside left for a layer above to retry. */
  get failureBelow(): Failure | undefined {
    return this.wouldRepeatWrite ? undefined : this.#failureBelow
  }

  /** Its work is over, so whatever that work left running is no longer bound by its deadline. */
  get closed(): boolean {
    return this.#closed
  }

  get isSpent(): boolean {
    return this.#closed && !this.#isSealed
  }

  get #isSealed(): boolean {
    return this.#sealedUntil !== undefined && this.clock.now() < this.#sealedUntil
  }

  close(): void {
    this.#closed = true
  }

  /** Its code has failed and may run again, so whatever that code left running must not write. */
  seal(): void {
    this.#sealedUntil = this.clock.now() + SEALED_MS
  }

  /** The earliest deadline of this scope and those around it. It can move later, so read it again when it is due. */
  deadlineOn(clock: Clock, forBody = false): number {
    const own = this.#closed ? Infinity : this.ownDeadline(forBody)
    const here = clock === this.clock ? own : own - this.clock.now() + clock.now()
    return Math.min(here, this.parent?.deadlineOn(clock, forBody) ?? Infinity)
  }

  /** `coordinated` is false for a policy that ignores other layers. */
  failsFast(coordinated: boolean): boolean {
    const own = this.failFast === 'always' || (this.failFast === 'above' && coordinated && !this.wouldRepeatWrite)
    return (own && !this.#closed) || !!this.parent?.failsFast(coordinated)
  }

  /** Declares that another run of the code inside would send this same idempotency key. */
  trustKey(key: string): void {
    this.#stableKeys ??= new Set()
    this.#stableKeys.add(key)
  }

  /** Why a write may not leave, if it may not. */
  objectionTo(write: Write): string | undefined {
    if (!this.#isSealed) return this.parent?.objectionTo(write)
    return 'The request or attempt that began this write has failed, and may run again. To send it anyway, use detached()'
  }

  /** A write has left from inside (1), or turns out not to have (-1). */
  countWrite(write: Write, change: 1 | -1 = 1): void {
    if (!write.isSuspected) this.#writes += change
    if (this.judge(write) === 'never') this.#unrepeatableWrites += change
    this.parent?.countWrite(write, change)
  }

  /** A write inside has begun (1) or ended (-1). */
  countInFlight(change: 1 | -1): void {
    this.parent?.countInFlight(change)
  }

  reportGiveUp(failure: Failure): void {
    this.#inDoubt ||= failure.outcome === 'unknown' && this.hasWritten
    this.#heard = worstVerdict(this.#heard, failure.verdict)
    if (worstVerdict('now', failure.verdict) === 'now') this.#failureBelow = failure
    this.parent?.reportGiveUp(failure)
  }

  protected judge(write: Write): Verdict {
    return verdictOf(write, write.key !== undefined && !!this.#stableKeys?.has(write.key))
  }

  protected ownDeadline(_forBody: boolean): number {
    return this.deadline
  }
}
