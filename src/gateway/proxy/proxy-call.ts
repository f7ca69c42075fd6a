import { Timer } from '../../base/timer.ts'
import type { Route } from '../../config/types.ts'
import { type Call, createCall } from '../../engine/call.ts'
import type { Dependency } from '../../engine/dependency.ts'
import type { CallReport } from '../../engine/events.ts'
import type { Settings } from '../../engine/options.ts'
import type { Affinity } from '../../engine/replica.ts'
import type { Attempt, CallEnd, Meaning, Work } from '../../engine/work.ts'
import { invitesRetry, writeVerdict } from '../../failures/advice.ts'
import { classifyError } from '../../failures/classify-error.ts'
import type { HeaderReader } from '../../failures/retry-after.ts'
import { writeGrpcVerdict } from '../../http/grpc-trailers.ts'
import { REQUEST_TIMEOUT } from '../../http/headers.ts'
import { timeoutAliases } from '../../http/incoming.ts'
import { writeAttemptHeaders } from '../../http/outgoing.ts'
import type { Requester } from '../../limits/limit.ts'
import type { Permit } from '../../limits/queue.ts'
import { BROKEN, type Reason } from '../../scope/failure.ts'
import type { Safety } from '../../scope/verdict.ts'
import { findHeader, type HeaderList, withoutHeaders } from '../header-list.ts'
import { callProblem, connectionProblem, MALFORMED, NO_ANSWER, type Problem, timedOut } from '../problem.ts'
import type { Head } from '../routing/response-headers.ts'
import type { Upload } from '../server/upload.ts'
import { CallerScope } from './caller-scope.ts'
import { ContinuingAnswer, endingOf, isAtDeadline, meaningOfEnding } from './grpc-answer.ts'
import { isRetried, meaningOnRoute, routeSafety } from './policy.ts'
import type { Recipient, Source } from './recipient.ts'
import { INVALID_REQUEST, type Outbound, type Sender, type Transport } from './transport.ts'

/** What the rules of retrying need to know of a client's request. */
export interface ProxiedRequest {
  readonly route: Route
  readonly settings: Settings
  readonly dependency: Dependency
  readonly method: string
  readonly path: string
  readonly header: HeaderReader
  /** It comes from one of `trustedProxies`. */
  readonly trusted: boolean
  readonly isGrpc?: boolean
  /** Its idempotency key, if the upstream honours keys. */
  readonly key: string | undefined
  readonly receivedAt: number
  readonly upload?: Upload
  readonly affinity?: Affinity
}

/** One request, as the work of one call. It does no I/O of its own. */
export class ProxyCall implements Work<Outbound>, Sender, Source {
  readonly safety: Safety
  readonly key: string | undefined
  readonly method: string
  readonly affinity: Affinity | undefined
  readonly wantsReport: boolean
  readonly call: Call
  readonly #request: ProxiedRequest
  readonly #transport: Transport
  readonly #recipient: Recipient
  readonly #caller: CallerScope
  readonly #onEnd: ((report: CallReport) => void) | undefined
  // Of the latest attempt. Earlier ones are heard from no more.
  #attempt!: Attempt<Outbound>
  #outbound: Outbound | undefined
  /** Set while the upstream is still working on an attempt that the call has given up, which keeps its slot. */
  #lingering: { readonly timer: Timer; readonly permit: Permit | undefined } | undefined
  /** Of the latest answer. */
  #meaning: Meaning | undefined
  #continuing: ContinuingAnswer | undefined
  #retriesUntil = Infinity
  #isExcluded = false
  #settled = false
  #cancelled = false

  constructor(
    request: ProxiedRequest,
    transport: Transport,
    recipient: Recipient,
    onEnd?: (report: CallReport) => void,
  ) {
    const { route, settings, method, key } = request
    this.method = method
    this.key = key
    this.affinity = request.affinity
    this.safety = routeSafety(route, method, !!key)
    this.#request = request
    this.#transport = transport
    this.#recipient = recipient
    this.#onEnd = onEnd
    this.wantsReport = !!onEnd
    this.#caller = new CallerScope(settings.clock, request.receivedAt, request.header, request.trusted)
    this.call = createCall(request.dependency, settings, this, this.#caller)
  }

  get requester(): Requester {
    return this
  }

  get path(): string {
    return this.#request.path
  }

  get isDeserted(): boolean {
    return this.#attempt.abandoned
  }

  get unsent(): boolean {
    return !!this.#outbound?.unsent
  }

  get obstacle(): Reason | undefined {
    if (this.#request.upload?.replayable === false) return 'unsafe'
    if (this.#isExcluded) return 'excluded'
    return this.#retriesUntil < Infinity && this.#now > this.#retriesUntil ? 'deadline' : undefined
  }

  get #now(): number {
    return this.#caller.clock.now()
  }

  get #uploading(): boolean {
    return this.#request.upload?.complete === false
  }

  start(): void {
    const { upload } = this.#request
    if (upload && !upload.complete) upload.onComplete = () => this.#attempt?.resume()
    this.#recipient.source = this
    this.call.start()
  }

  send(attempt: Attempt<Outbound>): void {
    const { route, header } = this.#request
    const { retryWindowMs } = route
    if (attempt.number === 1 && retryWindowMs !== undefined) this.#retriesUntil = this.#now + retryWindowMs
    if (this.#lingering) this.#outbound?.abort()
    this.#stopLingering()
    const headers: HeaderList = []
    const tell = (name: string, value: string) => {
      headers.push(name, value)
      if (name !== REQUEST_TIMEOUT) return
      for (const [alias, text] of timeoutAliases(header, value))
        if (!(alias in route.requestHeaders)) headers.push(alias, text)
    }
    writeAttemptHeaders(attempt, tell, this.#timeToTell(attempt))
    this.#attempt = attempt
    this.#outbound = this.#transport(attempt, this)
    this.#outbound.start(headers)
  }

  onSent(): void {
    if (this.#uploading) this.#attempt.pause()
  }

  onHead(head: Head): void {
    const outbound = this.#outbound as Outbound
    if (this.#attempt.abandoned) return this.#stopLingering() ? outbound.deliver(this.#recipient) : outbound.discard()
    const meaning = this.#meaningOf(head)
    this.#meaning = meaning
    if (meaning.failure) this.#holdUpload()
    this.#attempt.answer(outbound, meaning)
  }

  onFailure(cause: NodeJS.ErrnoException): void {
    const isLate = this.#request.isGrpc && isAtDeadline(this.#caller)
    const error = isLate ? timedOut("The caller's deadline has passed") : cause
    if (this.#attempt.abandoned) return this.#failLate(connectionProblem(error, 'unknown'))
    if (error.code === INVALID_REQUEST) {
      this.cancel()
      return this.#recipient.fail({ ...MALFORMED, outcome: this.call.outcome })
    }
    this.#isExcluded = !isRetried(this.#request.route, error)
    this.#holdUpload()
    // Any error counts against its server: even one that is not retried, or that comes during a slow upload.
    if (this.#uploading) this.#attempt.resume()
    this.#attempt.fail(error, classifyError(error) ?? BROKEN)
  }

  abandon(attempt: Attempt<Outbound>): void {
    const outbound = this.#outbound as Outbound
    this.#isExcluded = !isRetried(this.#request.route, 'timeout')
    this.#holdUpload()
    const lingerMs = this.#lingerMs(attempt)
    if (outbound.unsent || this.#uploading || !outbound.isOpen || lingerMs < 1) return outbound.abort()
    const now = this.#now
    this.#lingering = { timer: new Timer(this), permit: attempt.takePermit() }
    this.#lingering.timer.set(this.#caller.clock, now + lingerMs, now)
  }

  /** An attempt has lingered for long enough. */
  onDue(): void {
    this.#outbound?.abort()
    this.#failLate({ ...NO_ANSWER, outcome: 'unknown' })
  }

  discard(outbound: Outbound): void {
    outbound.discard()
  }

  resolve(outbound: Outbound, end: CallEnd): void {
    this.#settle(end, outbound.isFlushed && end.attempts === 1)
    const head = outbound.head as Head
    const { status = head.status, continues } = this.#meaning as Meaning
    if (invitesRetry(status)) {
      if (head.trailers && this.#request.isGrpc) head.trailers = this.#withVerdict(head.trailers)
      else head.headers = this.#withVerdict(head.headers)
    }
    if (continues)
      this.#continuing = new ContinuingAnswer(this.#recipient, this.#request.route, this.#caller, this.#attempt)
    outbound.deliver(this.#continuing ?? this.#recipient)
  }

  reject(error: unknown, end: CallEnd): void {
    this.#settle(end)
    if (this.#cancelled) return
    const failure = callProblem(error, end)
    const problem = { ...failure, headers: this.#withVerdict(failure.headers ?? []) }
    if (this.#lingering && this.#recipient.overdue) this.#recipient.overdue(problem)
    else this.#recipient.fail(problem)
  }

  resume(): void {
    this.#outbound?.resume()
  }

  cancel(): void {
    this.#continuing?.finish({})
    this.#cancelled = true
    if (!this.#settled) this.call.cancel(undefined)
    else if (!this.#lingering) this.#outbound?.abort()
  }

  #meaningOf(head: Head): Meaning {
    const { route, dependency, isGrpc } = this.#request
    const { status, headers } = head
    if (!isGrpc || status !== 200)
      return meaningOnRoute(route, status, (name) => findHeader(headers, name), this.safety)
    const ending = endingOf(head)
    if (ending) return meaningOfEnding(route, ending)
    // A probe cannot wait for the end of a stream that may last for hours.
    return { status, continues: !dependency.isDown && !this.#attempt.replica?.isOut }
  }

  #timeToTell({ allowedMs }: Attempt<Outbound>): number {
    // An answer that is wanted past the deadline must not be cut at it.
    if (this.#recipient.overdue) return Infinity
    // During an upload the route's deadline has not started yet, so only the caller's can be told. And that deadline is
    // for an answer to begin, where gRPC's would cut a stream that has.
    const isCallers = this.#uploading || this.#request.isGrpc
    return isCallers ? this.#caller.deadlineOn(this.#caller.clock) - this.#now : allowedMs
  }

  /** A caller that leaves, or allows little time, must not get more work into the upstream than its limit allows. */
  #lingerMs({ ownRemainingMs }: Attempt<Outbound>): number {
    const { route, dependency } = this.#request
    if (this.#recipient.overdue && !this.#cancelled) return route.idleMs
    return dependency.queue.limit < Infinity ? Math.min(ownRemainingMs, route.idleMs) : 0
  }

  /** Returns whether the recipient still waits for the attempt that lingered. */
  #stopLingering(): boolean {
    const lingering = this.#lingering
    if (!lingering) return false
    this.#lingering = undefined
    lingering.timer.clear()
    lingering.permit?.release(this.#now)
    return this.#settled && !this.#cancelled && !!this.#recipient.overdue
  }

  #failLate(problem: Problem): void {
    if (this.#stopLingering()) this.#recipient.fail(problem)
  }

  #holdUpload(): void {
    if (this.#uploading) this.#request.upload?.hold()
  }

  #settle(end: CallEnd, flushed = false): void {
    this.#settled = true
    this.#onEnd?.(end.report())
    this.#request.upload?.release(flushed)
  }

  #withVerdict(headers: readonly string[]): HeaderList {
    const write = this.#request.isGrpc ? writeGrpcVerdict : writeVerdict
    const advice = write(this.#caller.verdict, (name) => findHeader(headers, name))
    return [...withoutHeaders(headers, (name) => Object.hasOwn(advice, name)), ...Object.entries(advice).flat()]
  }
}
