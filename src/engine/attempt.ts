import { timeoutError } from '../base/abort.ts'
import type { Permit } from '../limits/queue.ts'
import type { Failure, Outcome } from '../scope/failure.ts'
import type { Scope } from '../scope/scope.ts'
import { verdictOf, type Write } from '../scope/verdict.ts'
import { AttemptScope, type ScopeOwner } from './attempt-scope.ts'
import type { BatchItem } from './batch-item.ts'
import type { Deadline } from './deadline.ts'
import type { Assignment, Dependency } from './dependency.ts'
import type { Settings } from './options.ts'
import type { Replica } from './replica.ts'
import type { Attempt, Meaning, Work } from './work.ts'

/** Every write that this process has begun, for platforms where a scope cannot follow `await`. */
export let writesBegun = 0

/** The call, as its attempts see it. */
export interface AttemptOwner<T> {
  readonly dependency: Dependency
  readonly settings: Settings
  readonly work: Work<T>
  readonly deadline: Deadline
  readonly failsFast: boolean
  readonly batchItem: BatchItem | undefined
  readonly sentKeys: Map<string, number>
  onAnswer(attempt: Sending<T>, value: T, meaning: Meaning): void
  onError(attempt: Sending<T>, error: unknown, failure: Failure | undefined): void
  onDeadlineMoved(now: number): void
  watchSignal(): void
  cancel(reason: unknown): void
}

const SUCCESS: Meaning = {}
/** As long as Node's fetch waits for an answer. */
export const MAX_SILENCE_MS = 300_000

/** An attempt, from the engine's side: its slot, its time, and the write that it makes. */
export class Sending<T> implements Attempt<T>, ScopeOwner {
  readonly number: number
  readonly assignment: Assignment
  readonly sentAt: number
  readonly allowedMs: number
  readonly retriedAbove: boolean
  abandoned = false
  readonly #call: AttemptOwner<T>
  #permit: Permit | undefined
  /** Its own, unless it only reads or never left. */
  #write: Write | undefined
  /** `sentAt`, moved on by any pause. */
  #startedAt: number
  #heardAt: number
  /** Of an answer that continues. The length of a stream says nothing of how fast its server is. */
  #answeredAt: number | undefined
  #closed = false
  #scope: AttemptScope | undefined
  #controller: AbortController | undefined
  #abortReason: unknown
  /** Writes in flight inside, since when, and the time that such writes have taken. */
  #inside: { writes: number; since: number; totalMs: number } | undefined

  constructor(
    call: AttemptOwner<T>,
    number: number,
    permit: Permit,
    assignment: Assignment,
    write: Write | undefined,
    now: number,
  ) {
    const { settings, work } = call
    this.#call = call
    this.number = number
    this.#permit = permit
    this.assignment = assignment
    this.#write = write
    this.sentAt = this.#startedAt = this.#heardAt = now
    this.retriedAbove = (settings.layer === 'here' || call.failsFast) && work.safety !== 'unsafe' && !work.obstacle
    if (write) {
      writesBegun++
      this.parent?.countInFlight(1)
      this.parent?.countWrite(write)
    }
    this.allowedMs = this.dueAt - now
  }

  get parent(): Scope | undefined {
    return this.#call.deadline.parent
  }

  get replica(): Replica | undefined {
    return this.assignment.replica
  }

  /** Made on first use, since most work calls nothing that asks. */
  get scope(): Scope {
    if (this.#scope) return this.#scope
    const { settings, work, sentKeys } = this.#call
    this.#scope = new AttemptScope(
      this,
      settings.clock,
      sentKeys,
      settings.layer === 'here' && work.safety !== 'unsafe',
    )
    if (this.#closed) this.#scope.close()
    return this.#scope
  }

  get controller(): AbortController {
    this.#call.watchSignal()
    this.#controller ??= new AbortController()
    if (this.abandoned) this.#controller.abort(this.#abortReason ?? timeoutError())
    return this.#controller
  }

  /** When the answer must begin by. It can move later, so read it again when it is due. */
  get dueAt(): number {
    return Math.min(this.#closed ? Infinity : this.ownDeadline(false), this.#call.deadline.inherited)
  }

  /** When it is given up. A write that the default deadline spares still ends after a long silence. */
  get cutAt(): number {
    const { settings, deadline } = this.#call
    const mayStaySilent = !settings.deadlineIsDefault || deadline.isPaused || this.#inside?.writes
    return Math.min(this.dueAt, mayStaySilent ? Infinity : this.#heardAt + MAX_SILENCE_MS)
  }

  get remainingMs(): number {
    return Math.max(0, this.dueAt - this.#now)
  }

  get ownRemainingMs(): number {
    return Math.max(0, this.#timesOutAt(false) - this.#now)
  }

  /** Whether sending it again would repeat a write, its own or one from inside. The call keeps its own key. */
  get wouldRepeatWrite(): boolean {
    return (!!this.#write && verdictOf(this.#write, true) === 'never') || !!this.#scope?.wouldRepeatWrite
  }

  /** Whether a call inside has written, so that the attempt's own failure proves nothing. */
  get wroteInside(): boolean {
    const scope = this.#scope
    return !!scope && (scope.wouldRepeatWrite || (scope.hasWritten && this.#call.work.safety === 'safe'))
  }

  get #now(): number {
    return this.#call.settings.clock.now()
  }

  answer(value: T, meaning = SUCCESS): void {
    if (meaning.continues) this.#answeredAt = this.#now
    this.#call.onAnswer(this, value, meaning)
    this.#close()
  }

  fail(error: unknown, failure?: Failure): void {
    this.#call.onError(this, error, failure)
    this.#close()
  }

  cancel(reason: unknown): void {
    if (!this.abandoned) this.#call.cancel(reason)
    this.#close()
  }

  finish(meaning: Meaning): void {
    this.learn(meaning, false, this.#now)
  }

  pause(): void {
    if (!this.#closed && !this.abandoned) this.#call.deadline.pause(this.#now)
  }

  resume(): void {
    if (this.#closed || this.abandoned) return
    const now = this.#now
    this.#startedAt += this.#call.deadline.resume(now)
    this.#heardAt = now
    this.#call.onDeadlineMoved(now)
  }

  noteProgress(): void {
    this.#heardAt = this.#now
  }

  takePermit(): Permit | undefined {
    const permit = this.#permit
    this.#permit = undefined
    return permit
  }

  /** The call no longer waits for it. Until its work ends, nothing new may start inside it. */
  abandon(reason?: unknown): void {
    this.abandoned = true
    this.#abortReason = reason
    this.#controller?.abort(reason ?? timeoutError())
    this.#call.work.abandon?.(this)
  }

  /** Settles the count of its write, and returns the outcome that can really be proved. */
  conclude(failure: Failure | undefined): Outcome {
    const claimed = this.#call.work.unsent ? 'not-sent' : (failure?.outcome ?? 'unknown')
    const write = this.#write
    const outcome = this.wroteInside || (write && claimed === 'failed' && failure?.isUnproven) ? 'unknown' : claimed
    if (!write) return outcome
    // The work's own client may have a timeout too.
    const isOver = !this.abandoned && !(failure?.kind === 'timeout' && failure.status === undefined)
    const hasFailed = outcome === 'failed'
    this.#write = outcome === 'not-sent' ? undefined : { safety: write.safety, key: write.key, isOver, hasFailed }
    if (this.#write) this.parent?.countWrite(this.#write)
    this.parent?.countWrite(write, -1)
    this.parent?.countInFlight(-1)
    return outcome
  }

  /** Tells the dependency how it went. `wasPaused`: it ended while its time was not the dependency's. */
  learn(meaning: Meaning, wasPaused: boolean, now: number): void {
    const { dependency, settings, batchItem } = this.#call
    let health = dependency.healthOf(meaning.failure, wasPaused ? 0 : this.allowedMs, settings)
    if (health === 'failure' && batchItem && dependency.breaker) {
      batchItem.noteFailure(this.assignment.ticket, dependency.breaker)
      if (batchItem.isBad) health = 'neutral'
    }
    dependency.learn(this.assignment, health, (this.#answeredAt ?? now) - this.#startedAt, now, meaning)
  }

  ownDeadline(forBody: boolean): number {
    return this.abandoned ? -Infinity : this.#timesOutAt(forBody)
  }

  /** The default deadline does not count time with a write in flight inside. */
  countInFlight(change: 1 | -1): void {
    if (!this.#call.settings.deadlineIsDefault) return
    const now = this.#now
    this.#inside ??= { writes: 0, since: now, totalMs: 0 }
    const inside = this.#inside
    if (inside.writes === 0) inside.since = now
    inside.writes += change
    if (inside.writes > 0) return
    inside.totalMs += now - inside.since
    this.#heardAt = now
    this.#call.onDeadlineMoved(now)
  }

  #timesOutAt(forBody: boolean): number {
    const { deadline, settings, work } = this.#call
    if (deadline.isPaused) return Infinity
    const timesOutAt = this.#startedAt + settings.attemptTimeoutMs
    // The default deadline cuts neither a body nor a write that could not be sent again.
    const isWriting = work.safety === 'unsafe' || work.safety === 'idempotent' || !!this.#inside?.writes
    if (settings.deadlineIsDefault && (forBody || isWriting)) return timesOutAt
    return Math.min(timesOutAt, deadline.own + (this.#inside?.totalMs ?? 0))
  }

  /** Only after the call has decided, since its slot may meanwhile go to a write from inside that must count. */
  #close(): void {
    this.#closed = true
    this.#scope?.close()
  }
}
