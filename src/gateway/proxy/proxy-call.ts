import type { Attempt } from '../../engine/attempt.ts'
import { Call } from '../../engine/call.ts'
import type { Safety, Work } from '../../engine/work.ts'
import { IDEMPOTENCY_KEY, REQUEST_TIMEOUT } from '../../http/headers.ts'
import { readRetriedAbove, readTimeoutMs } from '../../http/incoming.ts'
import { writeAttemptHeaders } from '../../http/outgoing.ts'
import { Scope } from '../../scope/scope.ts'
import { findHeader, type HeaderList, withoutHeaders } from '../header-list.ts'
import { callProblem, connectionProblem, MALFORMED } from '../problem.ts'
import type { Head } from '../routing/response-headers.ts'
import type { Endpoint } from '../upstream/endpoint.ts'
import { type Sender, UpstreamRequest } from '../upstream/upstream-request.ts'
import type { Exchange } from './exchange.ts'
import { answerFailure, isRetried, keepSlot, retryAdvice, routeSafety, slotHeldMs } from './policy.ts'
import type { Recipient, Source } from './recipient.ts'

/** undici would not send what the client sent, which is no fault of the upstream's. */
const CLIENT_FAULT = /^UND_ERR_(INVALID_ARG|REQ_CONTENT_LENGTH_MISMATCH)$/

/** Sends a request to its route's upstream, under the route's policy, and gives the answer to `recipient`. */
export function forward(exchange: Exchange, recipient: Recipient = exchange.reply): void {
  if (exchange.upload) exchange.upload.start(() => new ProxyCall(exchange, recipient).start())
  else new ProxyCall(exchange, recipient).start()
}

/** One request, as the work of one call. */
class ProxyCall implements Work<UpstreamRequest>, Sender, Source {
  readonly safety: Safety
  readonly key: string | undefined
  readonly method: string
  readonly #exchange: Exchange
  readonly #recipient: Recipient
  /** What the caller asks of this hop. */
  readonly #caller: Scope
  readonly #call: Call<UpstreamRequest>
  #trip: UpstreamRequest | undefined
  /** A trip that the call has given up, but that the upstream is still working on. It keeps its slot. */
  #lingering: UpstreamRequest | undefined
  #freeSlot: (() => void) | undefined
  #retriesUntil = Infinity
  #settled = false
  #cancelled = false

  constructor(exchange: Exchange, recipient: Recipient) {
    const { request, plan, headers } = exchange
    const { route, settings, upstream } = plan
    const failFast = request.trusted && readRetriedAbove(request.header) ? 'above' : undefined
    this.method = request.method
    this.key = route.idempotency === 'upstream' ? findHeader(headers, IDEMPOTENCY_KEY) : undefined
    this.safety = routeSafety(route, request.method, !!this.key)
    this.#exchange = exchange
    this.#recipient = recipient
    this.#caller = new Scope(undefined, settings.clock, exchange.receivedAt + readTimeoutMs(request.header), failFast)
    this.#call = new Call(upstream.dependency, settings, this, this.#caller)
  }

  get replayable(): boolean {
    const inWindow = this.#retriesUntil === Infinity || this.#now <= this.#retriesUntil
    return inWindow && this.#exchange.upload?.replayable !== false
  }

  get #now(): number {
    return this.#call.settings.clock.now()
  }

  get #uploading(): boolean {
    return this.#exchange.upload?.complete === false
  }

  start(): void {
    const { upload } = this.#exchange
    if (upload && !upload.complete) upload.onComplete = () => this.#call.resumeDeadline(this.#now)
    this.#exchange.call = this.#call
    this.#recipient.source = this
    this.#call.start()
  }

  send(attempt: Attempt<UpstreamRequest>): void {
    const { plan, target, host, upload, websocket } = this.#exchange
    const endpoint = attempt.replica as Endpoint
    if (attempt.number === 1) this.#retriesUntil = attempt.sentAt + (plan.route.retryWindowMs ?? Infinity)
    this.#lingering?.abort()
    this.#stopLingering()

    const headers = ['host', host || endpoint.host, ...this.#exchange.headers]
    const body = upload?.body()
    if (upload?.length !== undefined) headers.push('content-length', String(upload.length))
    writeAttemptHeaders(attempt, (name, value) => {
      // An answer that is wanted past the deadline must not be cut at it.
      if (name === REQUEST_TIMEOUT && this.#recipient.overdue) return
      if (name !== REQUEST_TIMEOUT || !this.#uploading) return void headers.push(name, value)
      // The route's deadline has not started yet, so only the caller's can be told.
      const callerMs = this.#call.inheritedDeadline - attempt.sentAt
      if (callerMs < Infinity) headers.push(name, String(Math.floor(callerMs)))
    })

    const trip = new UpstreamRequest(attempt, this)
    this.#trip = trip
    this.#exchange.replica = endpoint.name
    attempt.onAbandon = () => this.#onAbandon(trip)
    // The endpoint chooses the real `servername`. Any here saves undici from working one out of `Host`.
    const upgrade = websocket ? 'websocket' : null
    const request = { method: this.method, path: target, headers, body, upgrade, servername: 'upstream' }
    trip.start(request)
  }

  onSent(): void {
    if (this.#uploading) this.#call.pauseDeadline(this.#now)
  }

  onHead(trip: UpstreamRequest, head: Head): void {
    const { attempt } = trip
    if (attempt.abandoned) return this.#stopLingering() ? trip.deliver(this.#recipient) : trip.discard()
    const { route } = this.#exchange.plan
    const failure =
      head.status < 400
        ? undefined
        : answerFailure(route, head.status, (name) => findHeader(head.headers, name), this.safety)
    if (failure) this.#interruptUpload(attempt)
    attempt.answer(trip, failure)
  }

  onFailure({ attempt }: UpstreamRequest, error: NodeJS.ErrnoException): void {
    if (attempt.abandoned) {
      if (this.#stopLingering()) this.#recipient.fail(connectionProblem(error, 'unknown'))
    } else if (CLIENT_FAULT.test(error.code ?? '')) {
      this.cancel()
      this.#recipient.fail({ ...MALFORMED, outcome: this.#call.outcome })
    } else {
      if (!isRetried(this.#exchange.plan.route, error)) this.#retriesUntil = -Infinity
      this.#interruptUpload(attempt, false)
      attempt.fail(error)
    }
  }

  discard(trip: UpstreamRequest): void {
    trip.discard()
  }

  resolve(trip: UpstreamRequest): void {
    this.#settle(trip.isFlushed && this.#call.attempts === 1)
    const head = trip.head as Head
    head.headers = this.#withAdvice(head) ?? head.headers
    trip.deliver(this.#recipient)
  }

  reject(error: unknown): void {
    this.#settle()
    if (this.#cancelled) return
    const failure = callProblem(error)
    const problem = { ...failure, headers: this.#withAdvice(failure) ?? failure.headers }
    if (this.#lingering && this.#recipient.overdue) this.#recipient.overdue(problem)
    else this.#recipient.fail(problem)
  }

  resume(): void {
    this.#trip?.resume()
  }

  cancel(): void {
    this.#cancelled = true
    if (!this.#settled) this.#call.cancel(undefined)
    else if (!this.#lingering) this.#trip?.abort()
  }

  #settle(flushed = false): void {
    this.#settled = true
    this.#exchange.upload?.release(flushed)
  }

  #withAdvice({ status, headers = [] }: { status: number; headers?: readonly string[] }): HeaderList | undefined {
    const hasKey = !!this.#exchange.request.header(IDEMPOTENCY_KEY)
    const advice = retryAdvice(this.#caller, this.#call, hasKey, status, (name) => findHeader(headers, name))
    if (!advice) return undefined
    return [...withoutHeaders(headers, (name) => Object.hasOwn(advice, name)), ...Object.entries(advice).flat()]
  }

  /** `excused`: if this is a timeout, it is the client who was slow. */
  #interruptUpload(attempt: Attempt<UpstreamRequest>, excused = true): void {
    if (!this.#uploading) return
    if (excused && !attempt.unsent) attempt.allowedMs = 0
    this.#exchange.upload?.hold()
    this.#call.resumeDeadline(this.#now)
  }

  #onAbandon(trip: UpstreamRequest): void {
    const { attempt } = trip
    const { route } = this.#exchange.plan
    if (!isRetried(route, 'timeout')) this.#retriesUntil = -Infinity
    this.#interruptUpload(attempt)
    const lingerMs = this.#recipient.overdue && !this.#cancelled ? route.idleMs : slotHeldMs(attempt, route, this.#now)
    if (attempt.unsent || this.#uploading || !trip.isOpen || lingerMs < 1) return trip.abort()
    this.#lingering = trip
    this.#freeSlot = keepSlot(this.#call)
    trip.expireIn(lingerMs)
  }

  /** Returns whether the recipient still waits for the trip that lingered. */
  #stopLingering(): boolean {
    if (!this.#lingering) return false
    this.#lingering = undefined
    this.#freeSlot?.()
    return this.#settled && !this.#cancelled && !!this.#recipient.overdue
  }
}
