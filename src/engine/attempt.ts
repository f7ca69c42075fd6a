import { timeoutError } from '../base/abort.ts'
import type { Clock } from '../base/clock.ts'
import type { Scoped } from '../scope/scope.ts'
import { AttemptScope } from './attempt-scope.ts'
import type { Replica } from './balancer.ts'
import type { Call } from './call.ts'
import type { Failure } from './failure.ts'

/** One sending of a call's work. */
export class Attempt<T = unknown> implements Scoped {
  /** Counts from 1. */
  readonly number: number
  readonly call: Call<T>
  readonly sentAt: number
  /** `sentAt`, moved on by any time for which the deadline was paused. */
  startedAt: number
  /** It was sent past an open breaker. */
  isProbe = false
  /** The time that it had when it started. */
  allowedMs = Infinity
  /** Whether the next hop should fail fast, because this layer or one above will repeat the request. */
  readonly retriedAbove: boolean
  /** Work sets this while it can prove that nothing has left, so that a timeout meanwhile is not `unknown`. */
  unsent = false
  /** Work sets this to hear of a timeout or cancellation without the cost of a signal. */
  onAbandon: (() => void) | undefined
  abandoned = false
  /** Its work has ended. */
  closed = false
  /** The status of an HTTP answer, for events. */
  status: number | undefined
  replica: Replica | undefined
  ticket = 0
  replicaTicket = 0
  #controller: AbortController | undefined
  #abortReason: unknown
  #scope: AttemptScope<T> | undefined

  constructor(call: Call<T>, now: number) {
    const { settings, work } = call
    this.call = call
    this.number = call.attempts + 1
    this.sentAt = this.startedAt = now
    this.retriedAbove =
      (settings.layer === 'here' || call.failsFast) && work.safety !== 'unsafe' && work.replayable !== false
    if (work.safety !== 'safe' || call.keysSent) this.scope.begin()
  }

  get attempt(): this {
    return this
  }

  /** Surrounds whatever its work calls in turn. Made on first use, since most work calls nothing that asks. */
  get scope(): AttemptScope<T> {
    this.#scope ??= new AttemptScope(this)
    return this.#scope
  }

  /** Made on first use: a signal costs more than the rest of a successful call. */
  get controller(): AbortController {
    this.#controller ??= new AbortController()
    if (this.abandoned) this.#controller.abort(this.#abortReason ?? timeoutError())
    return this.#controller
  }

  get clock(): Clock {
    return this.call.settings.clock
  }

  /** When the answer must begin by. It can move later, so read it again when it is due. */
  get dueAt(): number {
    return Math.min(this.closed ? Infinity : this.ownDeadline(false), this.call.inheritedDeadline)
  }

  /** A call inside has retried and given up, or refused to retry. */
  get retriedBelow(): boolean {
    return !!this.#scope?.retriedBelow
  }

  /** Its deadline, leaving aside any that the call inherits. */
  ownDeadline(forBody: boolean): number {
    const { call } = this
    if (this.abandoned) return -Infinity
    if (call.isPaused) return Infinity
    const timesOutAt = this.startedAt + call.settings.attemptTimeoutMs
    if (call.settings.deadlineIsDefault && (forBody || this.#scope?.isWriting)) return timesOutAt
    return Math.min(timesOutAt, call.deadline + (this.#scope?.writingMs ?? 0))
  }

  /** Ends it with an answer, which may stand for a transient failure. */
  answer(value: T, failure?: Failure): void {
    this.#close()
    if (this.abandoned) this.call.work.discard?.(value)
    else this.call.onAnswer(this, value, failure)
  }

  /** Ends it with an error, which the call classifies. */
  fail(error: unknown): void {
    this.#close()
    if (!this.abandoned) this.call.onError(this, error)
  }

  /** The call no longer waits for it. Until its work ends, nothing new may start inside it. */
  abandon(reason?: unknown): void {
    this.abandoned = true
    this.#abortReason = reason
    this.#controller?.abort(reason ?? timeoutError())
    this.onAbandon?.()
  }

  /** Returns the failure with the outcome that can really be proved. */
  conclude(failure: Failure | undefined): Failure | undefined {
    return failure || this.#scope ? this.scope.conclude(failure) : undefined
  }

  #close(): void {
    this.closed = true
    if (this.#scope) this.#scope.closed = true
  }
}
