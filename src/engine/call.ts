import { unwatchAbort, watchAbort } from '../base/abort.ts'
import { type AsyncContext, captureContext } from '../base/platform.ts'
import { Timer } from '../base/timer.ts'
import { isAbort } from '../failures/classify-error.ts'
import type { Permit, Place, Waiter } from '../limits/queue.ts'
import { liveScope, type Scope } from '../scope/scope.ts'
import { Attempt } from './attempt.ts'
import type { Replica } from './balancer.ts'
import type { BareDependency } from './bare-dependency.ts'
import { decide, finalFailure, MIN_ATTEMPT_MS, type Retry } from './decide.ts'
import { type CallEvent, emit, isHeard } from './events.ts'
import { type Failure, type Outcome, type Reason, TIMED_OUT, worstOutcome } from './failure.ts'
import { followUp } from './follow-up.ts'
import type { Settings } from './options.ts'
import { History, reportOf } from './report.ts'
import { deliver, type Setback, setbackOf } from './setback.ts'
import type { Work } from './work.ts'

/** Whether a timer may continue or report a call before anything else has had to wait. */
export const needsContext = (settings: Settings) => settings.attemptTimeoutMs < Infinity || isHeard(settings.onEvent)

/**
 * The retry loop. It runs on callbacks, so that a successful call needs no promise or timer of its own and the
 * simulator can run it synchronously. At any time a call is queued, in flight, asleep or settled.
 */
export class Call<T = unknown> implements Waiter {
  readonly #timer = new Timer(this)
  readonly dependency: BareDependency
  readonly settings: Settings
  readonly work: Work<T>
  readonly startedAt: number
  attempts = 0
  /** Those that count against the `attempts` option. */
  attemptsCharged = 1
  /** Set once it has settled. */
  result: CallEvent['result'] | undefined
  /** Why it gave up, if it did. */
  reason: Reason | undefined
  outcome: Outcome = 'not-sent'
  retryAfterMs: number | undefined
  /** An answer has forbidden any retry, which a later one from another replica does not undo. */
  isFinal = false
  /** Begun by the first failure, unless a listener or the work wants a first success recorded too. */
  history: History | undefined
  /** Replicas that have failed it. */
  tried: Replica[] | undefined
  /** Idempotency keys of the writes made inside its attempts, and how often each has left. */
  keysSent: Map<string, number> | undefined
  permit: Permit | undefined
  #parent: Scope | undefined
  #deadline: number
  #pausedAt: number | undefined
  #attempt: Attempt<T> | undefined
  #place: Place | undefined
  #onWake: ((now: number) => void) | undefined
  #setback: Setback<T> | undefined
  #signal: AbortSignal | undefined
  #context: AsyncContext | undefined

  constructor(
    dependency: BareDependency,
    settings: Settings,
    work: Work<T>,
    parent: Scope | undefined,
    now = settings.clock.now(),
  ) {
    this.dependency = dependency
    this.settings = settings
    this.work = work
    this.#parent = parent
    this.startedAt = now
    this.#deadline = now + settings.deadlineMs
  }

  get parent(): Scope | undefined {
    this.#parent &&= liveScope(this.#parent)
    return this.#parent
  }

  /** Its own deadline, leaving aside any that it inherits. */
  get deadline(): number {
    return this.isPaused ? Infinity : this.#deadline
  }

  get isPaused(): boolean {
    return this.#pausedAt !== undefined
  }

  get failsFast(): boolean {
    return !!this.parent?.failsFast(this.settings.layer !== 'every')
  }

  get inheritedDeadline(): number {
    return this.parent?.deadlineOn(this.settings.clock) ?? Infinity
  }

  leftMs(now: number): number {
    return Math.min(this.deadline, this.inheritedDeadline) - now
  }

  start(signal?: AbortSignal): void {
    const { settings, startedAt } = this
    if (signal?.aborted) return this.cancel(signal.reason)
    if (signal) watchAbort(signal, this)
    this.#signal = signal
    if (needsContext(settings)) this.#context = captureContext()
    this.dependency.countCall(startedAt)
    this.enter(startedAt)
  }

  cancel(reason: unknown): void {
    if (this.result) return
    const now = this.settings.clock.now()
    const attempt = this.#attempt
    if (attempt) {
      this.#attempt = undefined
      attempt.abandon(reason)
      this.#end(attempt, undefined, reason, now)
    }
    this.#inContext(() => this.#reject('cancelled', reason, now))
  }

  /** Stops its own deadline and attempt timeout, for time that is not the dependency's, such as a slow upload. */
  pauseDeadline(now: number): void {
    this.#pausedAt ??= now
  }

  resumeDeadline(now: number): void {
    const pausedAt = this.#pausedAt
    if (pausedAt === undefined) return
    this.#pausedAt = undefined
    this.#deadline += now - pausedAt
    if (this.#attempt) this.#attempt.startedAt += now - Math.max(pausedAt, this.#attempt.sentAt)
    this.watchAttempt(now)
  }

  /** Sets the timer again for the attempt in flight, whose deadline has moved. */
  watchAttempt(now: number): void {
    if (this.#attempt) this.#timer.set(this.settings.clock, this.#attempt.dueAt, now)
  }

  admit(permit: Permit, now: number): void {
    if (this.#place) return this.#afterQueue(() => this.admit(permit, this.settings.clock.now()))
    // Calls that share a signal are cancelled in turn, and each hands its slot to one that has not heard yet.
    if (this.#signal?.aborted) {
      this.cancel(this.#signal.reason)
      return permit.cancel(now)
    }
    if (this.settings.wait) this.resumeDeadline(now)
    const doubled = this.work.safety !== 'safe' && this.parent?.acceptsWrite(this.work.key) === false
    if (doubled || this.leftMs(now) < MIN_ATTEMPT_MS) {
      if (doubled) this.parent?.countWrite({ writes: 0, unrepeatable: 1 })
      permit.cancel(now)
      return this.refuse(doubled ? 'unsafe' : 'deadline', now)
    }
    this.permit = permit
    this.#discardSetback()
    const attempt = new Attempt(this, now)
    this.adopt(attempt, attempt.dueAt)
    this.dependency.begin(attempt, now)
    try {
      this.work.send(attempt)
    } catch (error) {
      attempt.fail(error)
    }
  }

  /** Makes this the attempt in flight. It has a slot. */
  adopt(attempt: Attempt<T>, dueAt: number): void {
    this.attempts++
    this.#attempt = attempt
    attempt.allowedMs = dueAt - attempt.sentAt
    this.#timer.set(this.settings.clock, dueAt, attempt.sentAt)
  }

  onAnswer(attempt: Attempt<T>, value: T, failure: Failure | undefined): void {
    if (attempt !== this.#attempt) return
    const now = this.settings.clock.now()
    const proved = this.#end(attempt, failure, undefined, now)
    if (proved) return this.#retry(attempt, { failure: proved, answer: { value } }, now)
    if (this.result) return this.work.discard?.(value)
    this.#settle('success', now)
    this.work.resolve(value, this)
  }

  onError(attempt: Attempt<T>, error: unknown): void {
    if (attempt !== this.#attempt) return
    const now = this.settings.clock.now()
    const setback = setbackOf(attempt, error)
    // `retryOn` may have cancelled the call.
    if (this.result) return
    // A signal that the work was given directly has aborted, which says nothing of the dependency.
    if (!setback.failure && isAbort(setback.error)) return this.cancel(setback.error)
    const failure = this.#end(attempt, setback.failure, error, now)
    if (failure) this.#retry(attempt, { ...setback, failure }, now)
    else this.#reject('error', setback.error, now)
  }

  onDue(now: number): void {
    const attempt = this.#attempt
    if (!attempt) return this.#inContext(() => this.#onWake?.(now))
    const dueAt = attempt.dueAt
    if (dueAt > now) return this.#timer.set(this.settings.clock, dueAt, now)
    this.#inContext(() => {
      this.#attempt = undefined
      attempt.abandon()
      const failure = this.#end(attempt, TIMED_OUT, undefined, now) as Failure
      this.#retry(attempt, { failure }, now)
    })
  }

  /** Gives up. */
  refuse(reason: Reason, now: number): void {
    if (this.result) return
    if (this.#place) return this.#afterQueue(() => this.refuse(reason, now))
    const failure = finalFailure(this, reason, this.#setback?.failure, now)
    this.reason = reason
    this.retryAfterMs = failure.retryAfterMs
    this.parent?.reportGiveUp(failure)
    this.#settle('gave-up', now)
    deliver(this, this.#setback, failure, now)
  }

  /** Asks for a slot for the next attempt. */
  enter(now: number): void {
    if (this.result) return
    const { wait } = this.settings
    const leftMs = this.leftMs(now)
    if (leftMs < MIN_ATTEMPT_MS) return this.refuse('deadline', now)
    if (wait) this.pauseDeadline(now)
    const place = this.dependency.queue.enter(this, wait ? this.leftMs(now) : leftMs, now, !this.failsFast)
    if (!place) return
    this.#place = place
    this.#context ??= captureContext()
  }

  sleep(ms: number, now: number, onWake = (later: number) => this.enter(later)): void {
    if (this.result) return
    this.#context ??= captureContext()
    this.#onWake = onWake
    this.#timer.set(this.settings.clock, now + Math.min(ms, this.leftMs(now)), now)
  }

  #end(attempt: Attempt<T>, failure: Failure | undefined, error: unknown, now: number): Failure | undefined {
    const { dependency, settings } = this
    const proved = attempt.conclude(failure)
    this.#attempt = undefined
    this.#timer.clear()
    this.outcome = worstOutcome(this.outcome, proved?.outcome ?? (attempt.unsent ? 'not-sent' : 'unknown'))
    if (proved || isHeard(settings.onEvent)) this.history ??= new History()
    this.history?.add(attempt, proved, error, now)
    dependency.end(attempt, proved, now)
    const { permit } = this
    this.permit = undefined
    permit?.release(now)
    return proved
  }

  #retry(attempt: Attempt<T>, setback: Setback<T> & { failure: Failure }, now: number): void {
    this.#setback = setback
    if (setback.failure.isFinal) this.isFinal = true
    // A listener, or the next call in the queue, may have cancelled this one just now.
    if (this.result) return this.#discardSetback()
    // That next call may also be a write from inside this attempt.
    if (attempt.scope.wroteBelow) this.outcome = 'unknown'
    let next: Retry | Reason
    try {
      next = decide(attempt, setback.failure, now)
    } catch (bug) {
      return this.#reject('error', bug, now)
    }
    if (typeof next === 'string') this.refuse(next, now)
    else followUp(attempt, setback.failure, next, now)
  }

  #afterQueue(run: () => void): void {
    this.#place = undefined
    this.#inContext(run)
  }

  #inContext(run: () => void): void {
    if (this.#context) this.#context.runInAsyncScope(run)
    else run()
  }

  /** An answer is kept through the wait, since it is what the caller gets if no other attempt follows. */
  #discardSetback(): void {
    if (this.#setback?.answer) this.work.discard?.(this.#setback.answer.value)
    this.#setback = undefined
  }

  #reject(result: 'error' | 'cancelled', error: unknown, now: number): void {
    if (this.result) return
    this.#discardSetback()
    this.#settle(result, now)
    this.work.reject(error, this)
  }

  #settle(result: CallEvent['result'], now: number): void {
    this.result = result
    this.#context = undefined
    this.#timer.clear()
    if (this.#place) this.dependency.queue.leave(this.#place)
    if (this.#signal) unwatchAbort(this.#signal, this)
    if (isHeard(this.settings.onEvent)) emit(this.settings.onEvent, reportOf(this, now))
  }
}
