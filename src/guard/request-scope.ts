import type { Clock } from '../base/clock.ts'
import { invitesRetry, NO_HEADERS, readVerdict, writeVerdict } from '../failures/advice.ts'
import { classifyStatus } from '../failures/classify-status.ts'
import type { HeaderReader } from '../failures/retry-after.ts'
import { IDEMPOTENCY_KEY, NOT_STARTED, RETRY_AFTER, SHOULD_RETRY } from '../http/headers.ts'
import { readIsRetry, readRetriedAbove, readTimeoutMs } from '../http/incoming.ts'
import { readNonce } from '../http/nonce.ts'
import { requestSafety } from '../http/outgoing.ts'
import type { TokenBucket } from '../limits/budget.ts'
import type { Failure } from '../scope/failure.ts'
import { Scope } from '../scope/scope.ts'
import { type Write, worstVerdict } from '../scope/verdict.ts'
import { type Amendment, exposeToBrowsers } from './answers.ts'
import { RequestSignal } from './request-signal.ts'

/** A request's turn at one guard that limits concurrency. */
export interface Turn {
  readonly guard: object
  leaveQueue(): void
  end(): void
  endSoon(): void
}

/**
 * One incoming request, however many guards it meets, and the scope of whatever its handler calls.
 * An adapter reports to it: `respond` before the head leaves, `finish` when the work ends, `disconnect` if the caller goes.
 */
export class RequestScope extends Scope {
  readonly arrivedAt: number
  readonly isRetry: boolean
  admissions: Turn[] | undefined
  /** Pays for the retry that a failure invites. `undefined` until a guard has decided. */
  budget: TokenBucket | false | undefined
  /** The caller has disconnected. Known only once `watch` has been called. */
  gone = false
  /** A guard has answered in the handler's place. */
  turnedAway = false
  readonly #nonce: string | undefined
  readonly #callerLeavesAt: number
  readonly #callerMayRepeat: boolean
  readonly #fromBrowser: boolean
  #lifted = false
  #responded = false
  #watched = false
  #signal: RequestSignal | undefined
  #retryAfterMs: number | undefined

  constructor(clock: Clock, method: string, header: HeaderReader) {
    const now = clock.now()
    // No parent: whatever context the server was started in, or the connection last used, is not this request's.
    super(undefined, clock, now + readTimeoutMs(header), readRetriedAbove(header) ? 'above' : undefined)
    this.arrivedAt = now
    this.isRetry = readIsRetry(header)
    this.#callerLeavesAt = this.deadline
    this.#fromBrowser = !!header('origin')
    const key = header(IDEMPOTENCY_KEY)
    if (key) this.trustKey(key)
    this.#nonce = key ? readNonce(header) : undefined
    this.#callerMayRepeat = requestSafety(method, !!key, this.isRetry || !!this.failFast) !== 'unsafe'
  }

  /** An adapter tells it, so that routes that skip a bottleneck are not shed. Read only under overload. */
  get path(): string | undefined {
    return undefined
  }

  /** Like `gone`, but an adapter that can tell cheaply does so without `watch`. */
  get isDeserted(): boolean {
    return this.gone
  }

  /** Whether the work must now run to its end, whatever the caller does. */
  get isCommitted(): boolean {
    return this.#lifted || this.closed || this.hasWritten
  }

  /** Aborts when the deadline passes or the caller leaves, unless the work is committed by then. */
  get signal(): AbortSignal {
    this.#signal ??= new RequestSignal(this)
    this.watch()
    this.#signal.review()
    return this.#signal.signal
  }

  /** The handler takes charge of its own fate: no deadline applies, and no layer above can retry for it. */
  lift(): void {
    this.#lifted = true
    this.failFast = undefined
    this.#signal?.review()
  }

  shorten(deadline: number): void {
    if (deadline >= this.deadline) return
    this.deadline = deadline
    this.#signal?.review()
  }

  /** Whether `respond` would need to read the response's headers. */
  mayAmend(status: number): boolean {
    return !this.#responded && (invitesRetry(status) || this.#fromBrowser)
  }

  /** The response begins. Returns what to change in it, if anything. `header` reads the response's own headers. */
  respond(status: number, header = NO_HEADERS): Amendment | undefined {
    const mayAmend = this.mayAmend(status)
    this.#responded = true
    // Unwatched, the start of a stream is not reported, and its length would pass for latency.
    if (this.#watched) this.close()
    else this.finish()
    if (!mayAmend) return
    const headers: Record<string, string> = {}
    const amended = invitesRetry(status) ? this.#explainFailure(status, header, headers) : status
    if (this.#nonce && this.turnedAway && !this.hasWritten && !this.#lifted) headers[NOT_STARTED] = this.#nonce
    // A handler has passed this on from further down, so it is not true of this request.
    else if (header(NOT_STARTED)) headers[NOT_STARTED] = 'false'
    if (this.#fromBrowser) exposeToBrowsers(header, headers)
    return { status: amended, headers }
  }

  /** The work has ended, or all that is left of it is to stream a body. */
  finish(): void {
    this.close()
    if (this.admissions) for (const admission of this.admissions) admission.end()
  }

  /** Calls in progress carry on, and so the slot stays taken. */
  disconnect(): void {
    this.gone = true
    if (this.admissions) for (const admission of this.admissions) admission.leaveQueue()
    this.#signal?.review()
  }

  /** The handler has cause to stop without ever answering, so its slot should not wait long for an answer. */
  expectSilence(): void {
    if (this.admissions) for (const admission of this.admissions) admission.endSoon()
  }

  /** Asks the adapter to report a disconnect. That has a cost, which most requests never need to pay. */
  watch(): void {
    if (this.#watched) return
    this.#watched = true
    this.watchCaller()
  }

  override countWrite(write: Write, change: 1 | -1 = 1): void {
    super.countWrite(write, change)
    // A write that turns out not to have left puts the deadline back.
    this.#signal?.review()
  }

  override close(): void {
    super.close()
    this.#signal?.review()
  }

  override reportGiveUp(failure: Failure): void {
    super.reportGiveUp(failure)
    this.#retryAfterMs = failure.retryAfterMs
  }

  protected watchCaller(): void {}

  protected override ownDeadline(): number {
    return this.isCommitted ? Infinity : this.deadline
  }

  /** Tells the caller the verdict, and holds the handler to it. Returns the status to answer with. */
  #explainFailure(status: number, header: HeaderReader, added: Record<string, string>): number {
    // A handler that gives advice of its own is not amended, except that `never` is never softened to `later`.
    const ownAdvice = header(SHOULD_RETRY)
    const amended = status === 500 && !ownAdvice ? this.#statusOfError() : status
    if (!ownAdvice && this.#retryAfterMs && !header(RETRY_AFTER)) {
      added[RETRY_AFTER] = `${Math.ceil(this.#retryAfterMs / 1000)}`
    }
    const isAffordable = this.verdict !== 'now' || ownAdvice || this.#affordsRetry(amended)
    const verdict = ownAdvice && ownAdvice !== 'false' ? 'now' : isAffordable ? this.verdict : 'later'
    Object.assign(added, writeVerdict(verdict, header))
    if (this.#callerMayRepeat && worstVerdict(verdict, readVerdict(header)) !== 'never') this.seal()
    return amended
  }

  /** Frameworks answer 500 to any error, even one that the guard brought about. */
  #statusOfError(): number {
    if (this.#signal?.signal.aborted) return 504
    // The layer that told us to fail fast would not retry a 500, and then no layer would have.
    return this.verdict === 'now' && this.failureBelow && this.failFast ? 503 : 500
  }

  #affordsRetry(status: number): boolean {
    // A rate limit is one caller's affair, and paces its own retries.
    if (!this.budget || status < 500) return true
    const now = this.clock.now()
    // Otherwise a route with a bug, or a caller with tiny deadlines, would spend everyone's retries.
    const willBeRetried = classifyStatus(status, NO_HEADERS) && now < this.#callerLeavesAt
    return willBeRetried ? this.budget.withdraw(now) : this.budget.tokens(now) >= 1
  }
}
