import { unwatchAbort, watchAbort } from '../base/abort.ts'
import { systemClock } from '../base/clock.ts'
import { type AsyncContext, captureContext } from '../base/platform.ts'
import { Timer } from '../base/timer.ts'
import type { Permit, Place, Waiter } from '../limits/queue.ts'
import { type Failure, Objection, type Outcome, type Reason, TIMED_OUT, worstOutcome } from '../scope/failure.ts'
import type { Scope } from '../scope/scope.ts'
import { SUSPECTED_WRITE, worstVerdict } from '../scope/verdict.ts'
import { type AttemptOwner, Sending } from './attempt.ts'
import { BatchItem } from './batch-item.ts'
import { Deadline, MIN_ATTEMPT_MS } from './deadline.ts'
import { decide, type Retry, verdictOfGivingUp } from './decide.ts'
import type { Dependency } from './dependency.ts'
import { type CallEvent, emit, isHeard } from './events.ts'
import { followUp, type RestingCall } from './follow-up.ts'
import { eventOf, History } from './history.ts'
import type { RetryContext, Settings } from './options.ts'
import type { Affinity, Replica } from './replica.ts'
import type { CallEnd, Meaning, Work } from './work.ts'

/** A call, as the code that makes it sees it. */
export interface Call extends Pick<CallEnd, 'attempts' | 'reason' | 'outcome'> {
  /** The work may be resolved or rejected before this returns. */
  start(signal?: AbortSignal): void
  cancel(reason: unknown): void
}

export const createCall = <T>(dependency: Dependency, settings: Settings, work: Work<T>, parent?: Scope): Call =>
  new Loop(dependency, settings, work, parent)

/** What the last attempt ended with. An answer is kept through the wait, since the caller gets it if no other follows. */
interface LastTry<T> {
  readonly failure?: Failure
  readonly answer?: { value: T }
  readonly error?: unknown
}

const NOW = Promise.resolve()
/** A timeout that comes this late shows that the process was frozen, and says nothing of the dependency. */
const FROZEN_MS = 100

/**
 * The retry loop. It runs on callbacks, so that a successful call needs no promise of its own and the
 * simulator can run it synchronously. At any time a call is queued, in flight, asleep or settled.
 */
class Loop<T> implements Call, CallEnd, AttemptOwner<T>, RestingCall, Waiter {
  readonly #timer = new Timer(this)
  readonly dependency: Dependency
  readonly settings: Settings
  readonly work: Work<T>
  readonly deadline: Deadline
  readonly batchItem: BatchItem | undefined
  beganAlone: boolean | undefined
  attempts = 0
  attemptsCharged = 1
  reason: Reason | undefined
  failure: Failure | undefined
  outcome: Outcome = 'not-sent'
  tried: Replica[] | undefined
  readonly #startedAt: number
  #settledAt = 0
  #result: CallEvent['result'] | undefined
  #attempt: Sending<T> | undefined
  #place: Place | undefined
  #onWake: ((now: number) => void) | undefined
  #last: LastTry<T> | undefined
  #history: History | undefined
  #sentKeys: Map<string, number> | undefined
  #signal: AbortSignal | undefined
  #isWaiting = false
  #context: AsyncContext | undefined

  constructor(dependency: Dependency, settings: Settings, work: Work<T>, parent: Scope | undefined) {
    this.dependency = dependency
    this.settings = settings
    this.work = work
    this.batchItem = settings.wait ? new BatchItem() : undefined
    this.#startedAt = settings.clock.now()
    this.deadline = new Deadline(settings.clock, this.#startedAt + settings.deadlineMs, parent)
  }

  get parent(): Scope | undefined {
    return this.deadline.parent
  }

  get requester() {
    return this.work.requester
  }

  get safety() {
    return this.work.safety
  }

  get affinity(): Affinity | undefined {
    return this.work.affinity
  }

  get failsFast(): boolean {
    return !!this.parent?.failsFast(this.settings.layer !== 'every')
  }

  get bodyDeadline(): number {
    return this.settings.deadlineIsDefault ? Infinity : this.deadline.own
  }

  get sentKeys(): Map<string, number> {
    this.#sentKeys ??= new Map()
    return this.#sentKeys
  }

  get retryContext(): RetryContext {
    const { error, failure } = this.#last ?? {}
    return { attempt: this.attempts, error, status: failure?.status, headers: this.work.headers }
  }

  start(signal?: AbortSignal): void {
    const { settings, work } = this
    const now = this.#startedAt
    this.#signal = signal
    if (this.#isOver()) return
    this.beganAlone = this.dependency.calls++ === 0
    if (!work.isRetry) {
      this.dependency.countCall(now)
      this.enter(now)
    } else if (work.obstacle) this.refuse(work.obstacle, now)
    else followUp(this, { cost: 'budget', delayMs: 0 }, now)
    // A real timer and a listener on the signal each cost as much as the rest of a call.
    if (settings.clock === systemClock) NOW.then(this.#beginWaiting.bind(this))
    else this.#beginWaiting()
  }

  #beginWaiting(): void {
    if (this.#isOver()) return
    const { attemptTimeoutMs, onEvent, clock } = this.settings
    this.#isWaiting = true
    // A timer or the signal may then continue or report the call.
    if (attemptTimeoutMs < Infinity || isHeard(onEvent)) this.#context ??= captureContext()
    this.watchSignal()
    const now = clock.now()
    if (this.#attempt && this.#attempt.cutAt < now) this.onDue(now, 0)
    else this.onDeadlineMoved(now)
  }

  watchSignal(): void {
    if (this.#signal && !this.#isOver()) watchAbort(this.#signal, this)
  }

  cancel(reason: unknown): void {
    if (this.#result) return
    const now = this.settings.clock.now()
    const attempt = this.#attempt
    if (attempt) {
      this.#attempt = undefined
      attempt.abandon(reason)
      this.#end(attempt, undefined, reason, now)
    }
    this.#inContext(() => this.reject(reason, now, 'cancelled'))
  }

  admit(permit: Permit, now: number): void {
    if (this.#place) return this.#afterQueue(() => this.admit(permit, this.settings.clock.now()))
    // Calls that share a signal are cancelled in turn, and each hands its slot to one that has not heard yet.
    if (this.#isOver()) return permit.cancel(now)
    this.deadline.resume(now)
    const { safety, key } = this.work
    const write = safety === 'safe' ? undefined : { safety, key }
    const objection = write && this.parent?.objectionTo(write)
    if (objection || this.deadline.leftMs(now) < MIN_ATTEMPT_MS) {
      if (objection) this.#remember({ error: new Objection(objection) })
      // The code around it cannot finish its work now, so it must not be run again either.
      if (objection) this.parent?.countWrite(SUSPECTED_WRITE)
      permit.cancel(now)
      return this.refuse(objection ? 'unsafe' : 'deadline', now)
    }
    this.#remember(undefined)
    const attempt = new Sending(this, ++this.attempts, permit, this.dependency.assign(this, now), write, now)
    this.#attempt = attempt
    if (this.#isWaiting) this.onDeadlineMoved(now)
    try {
      this.work.send(attempt)
    } catch (bug) {
      attempt.fail(bug)
    }
  }

  /** Gives up. */
  refuse(reason: Reason, now: number): void {
    if (this.#result) return
    if (this.#place) return this.#afterQueue(() => this.refuse(reason, now))
    const { failure: last, answer, error } = this.#last ?? {}
    const probeAt = reason === 'breaker-open' ? this.dependency.breaker?.nextProbeAt : undefined
    this.reason = reason
    this.failure = {
      kind: last?.kind ?? (reason === 'deadline' ? 'timeout' : reason === 'overloaded' ? reason : 'error'),
      outcome: this.outcome,
      retryAfterMs: last?.retryAfterMs ?? (probeAt && Math.max(0, probeAt - now)),
      verdict: verdictOfGivingUp(this, reason, last),
    }
    this.parent?.reportGiveUp(this.failure)
    this.#settle('gave-up', now)
    if (answer) this.work.resolve(answer.value, this)
    else this.work.reject(error, this)
  }

  onAnswer(attempt: Sending<T>, value: T, meaning: Meaning): void {
    if (this.#isOver() || attempt !== this.#attempt) return this.work.discard?.(value)
    const now = this.settings.clock.now()
    const failure = this.#end(attempt, meaning, undefined, now)
    if (failure) return this.#retry(attempt, failure, { answer: { value } }, now)
    if (this.#result) return this.work.discard?.(value)
    // No one retries a fault, but the code around this call may turn it into a failure that someone would.
    const { fault } = meaning
    if (fault?.verdict === 'never' || (fault?.verdict === 'later' && this.settings.layer !== 'every')) {
      this.parent?.reportGiveUp(fault)
    }
    this.#settle('success', now)
    this.work.resolve(value, this)
  }

  onError(attempt: Sending<T>, error: unknown, claimed: Failure | undefined): void {
    if (this.#isOver() || attempt !== this.#attempt) return
    const now = this.settings.clock.now()
    // An error that follows a give-up inside may be that outage under another name.
    const saysNothing = !claimed && attempt.scope.verdict !== 'now' && !attempt.wouldRepeatWrite
    const failure = this.#end(attempt, saysNothing ? undefined : { failure: claimed }, error, now)
    if (failure) this.#retry(attempt, failure, { error }, now)
    else this.reject(error, now)
  }

  onDeadlineMoved(now: number): void {
    if (this.#attempt) this.#timer.setLimit(this.settings.clock, this.#attempt.cutAt, now)
  }

  onDue(now: number, lateMs: number): void {
    const attempt = this.#attempt
    if (attempt && attempt.cutAt > now) return this.onDeadlineMoved(now)
    this.#inContext(() => {
      if (!attempt) return this.#onWake?.(now)
      this.#attempt = undefined
      if (lateMs > FROZEN_MS) this.deadline.pause(now)
      attempt.abandon()
      this.#retry(attempt, this.#end(attempt, { failure: TIMED_OUT }, undefined, now) as Failure, {}, now)
    })
  }

  report(): CallEvent {
    return eventOf(this, this.#result ?? 'success', this.#settledAt - this.#startedAt, this.#history)
  }

  /** Whether it has settled, which it does now if its signal has aborted unheard. */
  #isOver(): boolean {
    if (this.#signal?.aborted) this.cancel(this.#signal.reason)
    return this.#result !== undefined
  }

  enter(now: number): void {
    if (this.#result) return
    if (this.deadline.leftMs(now) < MIN_ATTEMPT_MS) return this.refuse('deadline', now)
    if (this.settings.wait) this.deadline.pause(now)
    const place = this.dependency.queue.enter(this, this.deadline.leftMs(now), now, !this.failsFast)
    if (!place) return
    this.#place = place
    this.#context ??= captureContext()
  }

  sleep(ms: number, now: number, onWake: (now: number) => void): void {
    if (this.#result) return
    this.#context ??= captureContext()
    this.#onWake = onWake
    this.#timer.set(this.settings.clock, now + Math.min(ms, this.deadline.leftMs(now)), now)
  }

  /** Closes the books on an attempt, and returns its failure with what can really be proved of it. */
  #end(attempt: Sending<T>, meaning: Meaning | undefined, error: unknown, now: number): Failure | undefined {
    const { dependency, work, settings } = this
    const { assignment, replica } = attempt
    const claimed = meaning?.failure
    const outcome = attempt.conclude(claimed)
    const failure = claimed && { ...claimed, outcome, verdict: worstVerdict(attempt.scope.verdict, claimed.verdict) }
    this.#attempt = undefined
    this.#timer.clear()
    this.outcome = worstOutcome(this.outcome, outcome)
    if (failure && replica && !this.tried?.includes(replica)) this.tried = [...(this.tried ?? []), replica]
    if (failure || work.wantsReport || isHeard(settings.onEvent)) this.#history ??= new History(this.#startedAt)
    this.#history?.add(attempt, meaning, error, now)
    const wasPaused = this.deadline.isPaused
    this.deadline.resume(now)
    dependency.end(assignment, failure, attempt.abandoned, now)
    if (!meaning) dependency.learn(assignment, 'neutral', 0, now)
    else if (!meaning.continues) attempt.learn(meaning, wasPaused, now)
    attempt.takePermit()?.release(now)
    return failure
  }

  #retry(attempt: Sending<T>, failure: Failure, ending: LastTry<T>, now: number): void {
    this.#last = { ...ending, failure }
    // A listener, or the next call in the queue, may have cancelled this one just now.
    if (this.#result) return this.#remember(undefined)
    // That next call may also be a write from inside this attempt.
    if (attempt.wroteInside) this.outcome = 'unknown'
    const obstacle = attempt.wouldRepeatWrite ? 'unsafe' : this.work.obstacle
    const waitsOutOutage = !obstacle && this.dependency.isWaitedOut(failure, now)
    // One lost request takes a batch item's whole deadline, and does not show that the item is bad.
    const hungOnce = this.settings.wait && failure.kind === 'timeout' && this.attempts === 1
    if (waitsOutOutage || hungOnce) this.deadline.restart(now + this.settings.deadlineMs)
    let next: Retry | Reason
    try {
      next = decide(this, { failure, obstacle, isProbe: attempt.assignment.isProbe, waitsOutOutage }, now)
    } catch (bug) {
      return this.reject(bug, now)
    }
    if (typeof next === 'string') return this.refuse(next, now)
    attempt.scope.seal()
    if (next.cost === 'budget' || (next.cost === 'failover' && failure.outcome !== 'not-sent')) this.attemptsCharged++
    followUp(this, next, now)
  }

  #afterQueue(run: () => void): void {
    this.#place = undefined
    this.#inContext(run)
  }

  #inContext(run: () => void): void {
    if (this.#context) this.#context.runInAsyncScope(run)
    else run()
  }

  #remember(last: LastTry<T> | undefined): void {
    if (this.#last?.answer) this.work.discard?.(this.#last.answer.value)
    this.#last = last
  }

  reject(error: unknown, now: number, result: 'error' | 'cancelled' = 'error'): void {
    if (this.#result) return
    this.#remember(undefined)
    this.#settle(result, now)
    this.work.reject(error, this)
  }

  #settle(result: CallEvent['result'], now: number): void {
    if (this.beganAlone !== undefined) this.dependency.calls--
    this.#result = result
    this.#settledAt = now
    this.#context = undefined
    this.#timer.clear()
    if (this.#place) this.dependency.queue.leave(this.#place)
    if (this.#signal) unwatchAbort(this.#signal, this)
    if (isHeard(this.settings.onEvent)) emit(this.settings.onEvent, this.report())
  }
}
