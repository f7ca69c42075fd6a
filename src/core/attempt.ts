import { timeoutError } from './abort.ts'
import type { Call } from './call.ts'
import type { Failure } from './failure.ts'
import type { Replica } from './replicas.ts'
import { Scope, type WriteCount } from './scope.ts'

/** Every write that this process has begun, for platforms where a scope cannot follow `await`. */
export let writesBegun = 0

// Not for ever: a timer or pool first made inside a failed attempt keeps that attempt's scope for good.
const STRAGGLER_MS = 60_000

/** One sending of a call's work, and the scope of whatever that work calls in turn. */
export class Attempt<T = unknown> extends Scope {
  /** Counts from 1. */
  readonly number: number
  readonly call: Call<T>
  readonly sentAt: number
  /** `sentAt`, moved on by any time for which the deadline was paused. */
  startedAt: number
  /** It was sent past an open breaker. */
  readonly isProbe: boolean
  /** The time that it had when it started. */
  allowedMs = Infinity
  /** Whether the next hop should fail fast, because this layer or one above will repeat the request. */
  readonly retriedAbove: boolean
  /** Work sets this while it can prove that nothing has left, so that a timeout meanwhile is not `unknown`. */
  unsent = false
  /** Work sets this to hear of a timeout or cancellation without the cost of a signal. */
  onAbandon: (() => void) | undefined
  abandoned = false
  /** The status of an HTTP answer, for events. */
  status: number | undefined
  replica: Replica | undefined
  ticket: number | undefined
  replicaTicket: number | undefined
  #controller: AbortController | undefined
  #abortReason: unknown
  #supersededUntil: number | undefined
  /** Keys that earlier attempts sent and this one has not yet. */
  #owedKeys: Set<string> | undefined
  #writesInFlight = 0
  #writingSince = 0
  /** Time with a write in flight inside, which the default deadline does not count. */
  #writingMs = 0

  constructor(call: Call<T>, number: number, now: number) {
    const { settings, parent, work } = call
    super(parent, settings.clock, now + settings.attemptTimeoutMs, settings.layer === 'here' ? 'above' : undefined)
    this.call = call
    this.number = number
    this.sentAt = this.startedAt = now
    this.isProbe = !!call.dependency.breaker?.isOpen
    this.retriedAbove =
      work.safety !== 'unsafe' && work.replayable !== false && this.failsFast(settings.layer !== 'every')
    if (call.keysSent) this.#owedKeys = new Set(call.keysSent.keys())
    if (work.safety === 'safe') return
    writesBegun++
    parent?.countInFlight(1)
    this.#countOwnWrite(1)
  }

  /** Made on first use: a signal costs more than the rest of a successful call. */
  get controller(): AbortController {
    this.#controller ??= new AbortController()
    if (this.abandoned) this.#controller.abort(this.#abortReason ?? timeoutError())
    return this.#controller
  }

  /** Time left for the answer to begin. */
  get remainingMs(): number {
    return Math.max(0, this.deadlineOn(this.clock) - this.clock.now())
  }

  /** Ends it with an answer, which may stand for a transient failure. */
  answer(value: T, failure?: Failure): void {
    this.closed = true
    if (this.abandoned) this.call.work.discard?.(value)
    else this.call.onAnswer(this, value, failure)
  }

  /** Ends it with an error, which the call classifies. */
  fail(error: unknown): void {
    this.closed = true
    if (!this.abandoned) this.call.onError(this, error)
  }

  /** The call no longer waits for it. Until its work ends, nothing new may start inside it. */
  abandon(reason?: unknown): void {
    this.abandoned = true
    this.deadline = -Infinity
    this.#abortReason = reason
    this.#controller?.abort(reason ?? timeoutError())
    this.onAbandon?.()
  }

  /** Gives back the time since the call's deadline was paused. */
  postpone(pausedAt: number, now: number): void {
    const ms = now - Math.max(pausedAt, this.sentAt)
    this.startedAt += ms
    this.deadline += ms
  }

  /** Settles the count of writes, and returns the failure with the outcome that can really be proved. */
  conclude(failure: Failure | undefined): Failure | undefined {
    const { safety, opaque } = this.call.work
    const wroteBelow = this.unrepeatable > (safety === 'unsafe' || safety === 'idempotent' ? 1 : 0)
    let outcome = this.unsent ? 'not-sent' : failure?.outcome
    if (wroteBelow || (safety === 'safe' && this.writes > 0) || (opaque && outcome === 'not-sent')) outcome = 'unknown'
    // The HTTP client may have a timeout of its own.
    const mayYetLand = this.abandoned || (failure?.kind === 'timeout' && failure.status === undefined)
    if (outcome === 'not-sent') this.#countOwnWrite(-1)
    else if (safety === 'idempotent' && !mayYetLand) this.countWrite({ writes: 0, unrepeatable: -1 })
    if (safety !== 'safe') this.parent?.countInFlight(-1)
    return failure && outcome && outcome !== failure.outcome ? { ...failure, outcome } : failure
  }

  override countWrite(count: WriteCount): void {
    if (count.key !== undefined) {
      this.call.keysSent ??= new Map()
      const sent = (this.call.keysSent.get(count.key) ?? 0) + count.writes
      if (sent > 0) this.call.keysSent.set(count.key, sent)
      else this.call.keysSent.delete(count.key)
      this.#owedKeys?.delete(count.key)
    }
    super.countWrite(count)
  }

  override countInFlight(change: 1 | -1): void {
    super.countInFlight(change)
    if (!this.call.settings.deadlineIsDefault) return
    const now = this.clock.now()
    if (this.#writesInFlight === 0) this.#writingSince = now
    this.#writesInFlight += change
    if (this.#writesInFlight > 0) return
    this.#writingMs += now - this.#writingSince
    this.call.watchAttempt(now)
  }

  /** Another attempt will do its work again, so whatever it left running must not write. */
  supersede(now: number): void {
    this.#supersededUntil = now + STRAGGLER_MS
  }

  override acceptsWrite(key: string | undefined): boolean {
    // A new key, before the old ones have all come again, is an old write under a new name.
    const renamed = key !== undefined && !this.closed && !!this.#owedKeys?.size && !this.call.keysSent?.has(key)
    return !renamed && !this.#isSuperseded() && super.acceptsWrite(key)
  }

  protected override isSpent(): boolean {
    return this.closed && !this.#isSuperseded()
  }

  protected override ownDeadline(forBody: boolean): number {
    if (this.call.isPaused && !this.abandoned) return Infinity
    const { settings, work, deadline } = this.call
    const writing = work.safety === 'unsafe' || work.safety === 'idempotent' || this.#writesInFlight > 0
    if (settings.deadlineIsDefault && (forBody || writing)) return this.deadline
    return Math.min(this.deadline, deadline + this.#writingMs)
  }

  #isSuperseded(): boolean {
    return this.#supersededUntil !== undefined && this.clock.now() < this.#supersededUntil
  }

  #countOwnWrite(writes: 1 | -1): void {
    const { safety, key } = this.call.work
    if (safety === 'safe') return
    // A key makes the write safe for this call to repeat, so only the scopes around the call count it.
    if (safety === 'keyed') this.parent?.countWrite({ writes, unrepeatable: key === undefined ? writes : 0, key })
    else this.countWrite({ writes, unrepeatable: writes })
  }
}
