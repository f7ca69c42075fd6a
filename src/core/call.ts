import { unwatchAbort, watchAbort } from './abort.ts'
import { Attempt } from './attempt.ts'
import { classifyError, isAbort, overrule } from './classify-error.ts'
import { DAY_MS } from './clock.ts'
import { decide, finalFailure, floorMs, MIN_ATTEMPT_MS, type Retry } from './decide.ts'
import type { Dependency } from './dependency.ts'
import { type CallEvent, emit, isHeard } from './events.ts'
import { BROKEN, type Failure, type Outcome, type Reason, TIMED_OUT, worstOutcome } from './failure.ts'
import type { Settings } from './options.ts'
import { type AsyncContext, captureContext } from './platform.ts'
import type { Place, Waiter } from './queue.ts'
import type { Replica } from './replicas.ts'
import { History, reportOf } from './report.ts'
import { RetryError } from './retry-error.ts'
import type { Scope } from './scope.ts'
import { Timer } from './timer.ts'
import type { Work } from './work.ts'

/** The last attempt's transient failure, with the answer or error that it came as. */
interface Setback<T> {
  readonly failure: Failure
  readonly answer?: { value: T }
  readonly error?: unknown
  /** The error is the user's own, thrown after a call inside failed fast, so it is never wrapped. */
  readonly foreign?: boolean
}

// A batch's calls fail together, and the breaker opens only after some have found the budget empty.
const SECOND_LOOK_MS = 1000

/**
 * The retry loop. It runs on callbacks, so that a successful call needs no promise or timer of its own and the
 * simulator can run it synchronously. At any time a call is queued, in flight, asleep or settled.
 */
export class Call<T = unknown> implements Waiter {
  readonly #timer = new Timer(this)
  readonly dependency: Dependency
  readonly settings: Settings
  readonly work: Work<T>
  readonly parent: Scope | undefined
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
  /** Begun by the first failure, unless a listener or the work wants a first success recorded too. */
  history: History | undefined
  /** Replicas that have failed it. */
  tried: Replica[] | undefined
  /** Idempotency keys of the writes made inside its attempts, and how often each has left. */
  keysSent: Map<string, number> | undefined
  note: unknown
  #deadline: number
  #pausedAt: number | undefined
  #attempt: Attempt<T> | undefined
  #place: Place | undefined
  #onWake: ((now: number) => void) | undefined
  #setback: Setback<T> | undefined
  #signal: AbortSignal | undefined
  #context: AsyncContext | undefined

  constructor(dependency: Dependency, settings: Settings, work: Work<T>, parent: Scope | undefined) {
    this.dependency = dependency
    this.settings = settings
    this.work = work
    this.parent = parent
    this.startedAt = settings.clock.now()
    this.#deadline = this.startedAt + settings.deadlineMs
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

  inheritedMs(now: number): number {
    return (this.parent?.deadlineOn(this.settings.clock) ?? Infinity) - now
  }

  leftMs(now: number): number {
    return Math.min(this.deadline - now, this.inheritedMs(now))
  }

  start(signal?: AbortSignal | null): void {
    const { settings, startedAt } = this
    if (signal?.aborted) return this.cancel(signal.reason)
    if (signal) watchAbort(signal, this)
    this.#signal = signal ?? undefined
    // These are the calls that a timer may continue or report before anything else has had to wait.
    if (settings.attemptTimeoutMs < Infinity || isHeard(settings.onEvent)) this.#context = captureContext()
    this.dependency.countCall(startedAt)
    this.#enter(startedAt)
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
    this.#attempt?.postpone(pausedAt, now)
    this.watchAttempt(now)
  }

  /** Sets the timer again for the attempt in flight, whose deadline has moved. */
  watchAttempt(now: number): void {
    if (this.#attempt) this.#timer.set(this.settings.clock, this.#attempt.deadlineOn(this.settings.clock), now)
  }

  admit(now: number): void {
    if (this.#place) {
      this.#place = undefined
      return this.#inContext(() => this.admit(this.settings.clock.now()))
    }
    // Calls that share a signal are cancelled in turn, and each hands its slot to one that has not heard yet.
    if (this.#signal?.aborted) {
      this.cancel(this.#signal.reason)
      return this.dependency.queue.release(now)
    }
    if (this.settings.wait) this.resumeDeadline(now)
    const doubled = this.work.safety !== 'safe' && this.parent?.acceptsWrite(this.work.key) === false
    if (doubled || this.leftMs(now) < MIN_ATTEMPT_MS) {
      if (doubled) this.parent?.countWrite({ writes: 0, unrepeatable: 1 })
      this.dependency.queue.release(now)
      return this.refuse(doubled ? 'unsafe' : 'deadline', now)
    }
    this.#discardSetback()
    const attempt = new Attempt(this, ++this.attempts, now)
    const dueAt = attempt.deadlineOn(this.settings.clock)
    attempt.allowedMs = dueAt - now
    this.#attempt = attempt
    this.dependency.begin(attempt, now)
    this.#timer.set(this.settings.clock, dueAt, now)
    try {
      this.work.send(attempt)
    } catch (error) {
      attempt.fail(error)
    }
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
    let thrown = error
    let failure: Failure | undefined
    let ours: Failure | undefined
    try {
      ours = classifyError(error)
      failure = overrule(this.settings.retryOn?.(error), ours ?? attempt.failureBelow, BROKEN)
    } catch (bug) {
      thrown = bug
    }
    // `retryOn` may have cancelled the call.
    if (this.result) return
    // A signal that the work was given directly has aborted, which says nothing of the dependency.
    if (!failure && isAbort(thrown)) return this.cancel(thrown)
    const foreign = !ours && failure === attempt.failureBelow
    const proved = this.#end(attempt, failure, error, now)
    if (proved) this.#retry(attempt, { failure: proved, error, foreign }, now)
    else this.#reject('error', thrown, now)
  }

  onDue(now: number): void {
    const attempt = this.#attempt
    if (!attempt) return this.#inContext(() => this.#onWake?.(now))
    const dueAt = attempt.deadlineOn(this.settings.clock)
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
    if (this.#place) {
      this.#place = undefined
      return this.#inContext(() => this.refuse(reason, now))
    }
    const setback = this.#setback
    const failure = finalFailure(this, reason, setback?.failure, now)
    this.reason = reason
    this.retryAfterMs = failure.retryAfterMs
    this.parent?.reportGiveUp(failure)
    this.#settle('gave-up', now)
    if (setback?.answer) this.work.resolve(setback.answer.value, this)
    else if (setback?.foreign) this.work.reject(setback.error, this)
    else this.work.reject(new RetryError(reportOf(this, now), failure, setback?.error), this)
  }

  #enter(now: number): void {
    if (this.result) return
    const { wait } = this.settings
    if (this.leftMs(now) < MIN_ATTEMPT_MS) return this.refuse('deadline', now)
    if (wait) this.pauseDeadline(now)
    const place = this.dependency.queue.enter(this, this.leftMs(now), now, !this.failsFast)
    if (!place) return
    this.#place = place
    this.#context ??= captureContext()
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
    if (settings.wait && proved?.kind === 'throttled' && floorMs(proved) <= DAY_MS) {
      dependency.queue.resumeGently(now + floorMs(proved), floorMs(proved))
    }
    dependency.queue.release(now, this)
    return proved
  }

  #retry(attempt: Attempt<T>, setback: Setback<T>, now: number): void {
    this.#setback = setback
    // A listener, or the next call in the queue, may have cancelled this one just now.
    if (this.result) return this.#discardSetback()
    let next: Retry | Reason
    try {
      next = decide(attempt, setback.failure, now)
    } catch (bug) {
      return this.#reject('error', bug, now)
    }
    if (typeof next === 'string') return this.refuse(next, now)
    attempt.supersede(now)
    if (next.cost === 'budget' || (next.cost === 'failover' && setback.failure.outcome !== 'not-sent')) {
      this.attemptsCharged++
    }
    if (next.cost === 'failover') return this.#enter(now)
    if (next.cost === 'budget') return this.#pay(next.delayMs, this.settings.wait, now)
    if (this.settings.wait && setback.failure.kind !== 'running') this.pauseDeadline(now)
    this.#sleep(next.delayMs, now)
  }

  #pay(delayMs: number, secondLook: boolean, askedAt: number): void {
    const { dependency } = this
    const answered = (paid: boolean, now: number) => {
      if (this.result) return
      if (paid) return this.#sleep(Math.max(0, askedAt + delayMs - now), now)
      dependency.countRefusedRetry(now)
      if (!secondLook) return this.refuse('budget', now)
      this.pauseDeadline(now)
      this.#sleep(Math.max(delayMs, SECOND_LOOK_MS), now, (later) => {
        const opened = dependency.breaker && dependency.breaker.openedAt >= askedAt
        if (opened) this.#enter(later)
        else this.#pay(0, false, later)
      })
    }
    const paid = dependency.budget?.withdraw(askedAt) ?? true
    if (typeof paid === 'boolean') return answered(paid, askedAt)
    this.#sleep(Infinity, askedAt, (now) => this.refuse('deadline', now))
    const later = (granted: boolean) => answered(granted, this.settings.clock.now())
    paid.then(later, () => later(false))
  }

  #sleep(ms: number, now: number, onWake = (later: number) => this.#enter(later)): void {
    if (this.result) return
    this.#context ??= captureContext()
    this.#onWake = onWake
    this.#timer.set(this.settings.clock, now + Math.min(ms, this.leftMs(now)), now)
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
    this.#timer.clear()
    if (this.#place) this.dependency.queue.leave(this.#place)
    if (this.#signal) unwatchAbort(this.#signal, this)
    if (isHeard(this.settings.onEvent)) emit(this.settings.onEvent, reportOf(this, now))
  }
}
