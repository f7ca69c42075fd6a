import {
  type InterceptingListener,
  type InterceptorOptions,
  Metadata,
  type NextCall,
  propagate,
  type StatusObject,
  status,
} from '@grpc/grpc-js'
import { DAY_MS } from '../../base/clock.ts'
import { type Call, createCall } from '../../engine/call.ts'
import type { Dependency } from '../../engine/dependency.ts'
import type { Settings } from '../../engine/options.ts'
import type { Attempt, CallEnd, Work } from '../../engine/work.ts'
import { consult } from '../../failures/judge.ts'
import { errorOf } from '../../failures/retry-error.ts'
import { PREVIOUS_ATTEMPTS, readerOf } from '../../http/grpc-metadata.ts'
import { IDEMPOTENCY_KEY } from '../../http/headers.ts'
import { ATTEMPT_HEADERS } from '../../http/incoming.ts'
import { writeAttemptHeaders } from '../../http/outgoing.ts'
import { scopes } from '../../scope/context.ts'
import type { Reason } from '../../scope/failure.ts'
import { Scope } from '../../scope/scope.ts'
import type { Safety } from '../../scope/verdict.ts'
import { DeadlineTimer, IdleTimer } from '../http/body-timers.ts'
import type { HttpClient } from '../http/client.ts'
import type { ChannelReplica } from './channel-replica.ts'
import { GrpcAttempt, type GrpcOwner } from './grpc-attempt.ts'
import { type InnerCall, Outbox, type WriteContext } from './outbox.ts'

/** What all calls to one method share. */
export interface GrpcMethod {
  readonly client: HttpClient
  readonly dependency: Dependency
  /** The HTTP method that is as safe to repeat as its proto says it is. */
  readonly verb: 'GET' | 'PUT' | 'POST'
  readonly idempotent: boolean
  /** For a call with a deadline of its own, which takes the place of the default one. */
  readonly timedSettings: Settings
}

/** grpc-js copies every field of a status to the error that it makes. */
type FinalStatus = StatusObject & { cause?: unknown }

const HOP_METADATA = [...ATTEMPT_HEADERS, PREVIOUS_ATTEMPTS]

const endingOf = (code: status, details: string): FinalStatus => ({ code, details, metadata: new Metadata() })

const parentCall = ({ parent, propagate_flags: flags }: InterceptorOptions, kind: propagate) =>
  (flags ?? propagate.DEFAULTS) & kind ? parent : undefined

/** One call: to grpc-js the next in its chain of interceptors, and to the loop the work that it sends. */
export class GrpcWork implements InnerCall, Work<GrpcAttempt>, GrpcOwner {
  safety: Safety = 'unsafe'
  key: string | undefined
  readonly method: string
  readonly #client: HttpClient
  readonly #shared: GrpcMethod
  readonly #options: InterceptorOptions
  readonly #nextCall: NextCall
  readonly #isStream: boolean
  readonly #outbox: Outbox
  /** grpc-js calls back in the async context of its connection, where the caller's deadline would be lost. */
  readonly #context = scopes.getStore()
  readonly #call: Call
  #metadata: Metadata | undefined
  #listener: Partial<InterceptingListener> | undefined
  #sent: GrpcAttempt | undefined
  #wantsMessage = false
  #cancellation: FinalStatus | undefined
  /** Set once a stream's answer has begun. */
  #streaming:
    | { readonly end: CallEnd; readonly idle: IdleTimer | undefined; readonly deadline: DeadlineTimer }
    | undefined

  constructor(shared: GrpcMethod, options: InterceptorOptions, nextCall: NextCall) {
    const { client, dependency, timedSettings } = shared
    const { path, requestStream, responseStream } = options.method_definition
    this.method = path
    this.#client = client
    this.#shared = shared
    this.#options = options
    this.#nextCall = nextCall
    this.#isStream = requestStream || responseStream
    this.#outbox = new Outbox(options.method_definition, client.maxReplayBytes)

    const { clock } = client.settings
    const parent = this.#context?.scope
    const inherited = parentCall(options, propagate.DEADLINE)?.getDeadline()
    const deadline = Math.min(+(options.deadline ?? Infinity), +(inherited ?? Infinity))
    this.#call =
      deadline < Infinity
        ? createCall(dependency, timedSettings, this, new Scope(parent, clock, clock.now() + deadline - Date.now()))
        : createCall(dependency, client.settings, this, parent)
  }

  get obstacle(): Reason | undefined {
    return this.#outbox.isWhole ? undefined : 'unsafe'
  }

  start(metadata: Metadata, listener?: Partial<InterceptingListener>): void {
    const { safety, key, sentKey } = this.#client.describe(
      this.#shared.verb,
      undefined,
      readerOf(metadata),
      this.#shared,
    )
    this.safety = safety
    this.key = key
    this.#listener = listener ?? {}
    this.#metadata = metadata.clone()
    // Copied from an incoming call, these would describe that hop and not this one.
    for (const name of HOP_METADATA) this.#metadata.remove(name)
    if (sentKey) this.#metadata.set(IDEMPOTENCY_KEY, sentKey)
    if (this.#cancellation) this.#call.cancel(this.#cancellation)
    else this.#call.start()
  }

  sendMessageWithContext(context: WriteContext, message: unknown): void {
    this.#outbox.add(message, context)
  }

  sendMessage(message: unknown): void {
    this.#outbox.add(message, {})
  }

  halfClose(): void {
    this.#outbox.complete()
  }

  startRead(): void {
    this.#wantsMessage = true
    if (!this.#sent?.ending) this.#streaming?.idle?.restart()
    this.#sent?.call.startRead()
  }

  cancelWithStatus(code: status, details: string): void {
    this.#cancellation ??= endingOf(code, details)
    if (this.#streaming) this.#sent?.call.cancelWithStatus(code, details)
    // An interceptor before this one may not have started it yet.
    else if (this.#listener) this.#call.cancel(this.#cancellation)
  }

  getPeer(): string {
    return this.#sent?.call.getPeer() ?? 'unknown'
  }

  getAuthContext(): ReturnType<InnerCall['getAuthContext']> {
    return this.#sent?.call.getAuthContext() ?? null
  }

  send(attempt: Attempt<GrpcAttempt>): void {
    if (this.#parentHasLeft) return attempt.cancel(this.#cancellation)
    const { deadlineIsDefault, attemptTimeoutMs } = this.#client.settings
    // An upload may be long, and a watch may be silent, so the default deadline cuts neither.
    if (this.#isStream && deadlineIsDefault && attemptTimeoutMs === Infinity) attempt.pause()
    const leftMs = this.#isStream ? attempt.remainingMs : attempt.allowedMs
    // gRPC's own deadline would cut a stream of answers, for which this is only the time to begin in.
    const isDeadline = !this.#options.method_definition.responseStream && leftMs < DAY_MS
    const options = isDeadline ? { ...this.#options, deadline: Date.now() + Math.ceil(leftMs) } : this.#options
    const metadata = (this.#metadata as Metadata).clone()
    writeAttemptHeaders(attempt, (name, value) => metadata.set(name, value), isDeadline ? Infinity : leftMs)

    const call = (attempt.replica as ChannelReplica | undefined)?.createCall(options) ?? this.#nextCall(options)
    this.#sent = new GrpcAttempt(this, attempt, call)
    call.start(metadata, this.#sent)
    if (this.#wantsMessage) call.startRead()
    this.#outbox.sendTo(call)
  }

  abandon(): void {
    this.#outbox.sendTo(undefined)
    this.#sent?.call.cancelWithStatus(status.CANCELLED, 'The caller no longer waits for this attempt')
  }

  /** As in gRPC's own retries, headers commit a stream: its caller may be waiting for them before it writes. */
  onHeaders(sent: GrpcAttempt): void {
    if (this.#isStream) sent.attempt.answer(sent)
  }

  onStatus(sent: GrpcAttempt, ending: StatusObject): void {
    const { attempt } = sent
    if (attempt.abandoned || (!this.#streaming && this.#parentHasLeft)) return attempt.cancel(this.#cancellation)
    if (this.#streaming) {
      const { failure } = sent.meaningOf(ending)
      if (failure) this.#streaming.end.parent?.reportGiveUp(failure)
      return this.#end(ending)
    }
    if (ending.code === status.OK) return attempt.answer(sent)
    this.#outbox.sendTo(undefined)
    consult(
      () => this.#client.settings.retryOn?.(ending),
      (ruling) => attempt.answer(sent, sent.meaningOf(ending, ruling)),
      (bug) => attempt.fail(bug),
    )
  }

  resolve(sent: GrpcAttempt, end: CallEnd): void {
    const { ending } = sent
    if (!ending) this.#beginStream(end)
    scopes.run(this.#context, () => {
      sent.passTo(ending ? (this.#listener ?? {}) : this.#streamListener())
      if (ending) this.#end(end.failure ? { ...ending, cause: errorOf(undefined, end) } : ending)
    })
  }

  reject(error: unknown, end: CallEnd): void {
    const cause = errorOf(error, end)
    const code = !end.failure
      ? status.UNKNOWN
      : end.failure.kind === 'timeout'
        ? status.DEADLINE_EXCEEDED
        : status.UNAVAILABLE
    const details = cause instanceof Error ? cause.message : String(cause)
    const ending = this.#cancellation ?? { ...endingOf(code, details), cause }
    // It may have been refused before its caller could listen.
    process.nextTick(() => this.#end(ending))
  }

  get #parentHasLeft(): boolean {
    if (!parentCall(this.#options, propagate.CANCELLATION)?.cancelled) return false
    this.#cancellation ??= endingOf(status.CANCELLED, 'Cancelled by parent call')
    return true
  }

  #beginStream(end: CallEnd): void {
    const { idleMs, settings } = this.#client
    const cut = ({ message }: Error) => this.#sent?.call.cancelWithStatus(status.DEADLINE_EXCEEDED, message)
    const idle = idleMs ? new IdleTimer(settings.clock, idleMs, cut) : undefined
    this.#streaming = { end, idle, deadline: new DeadlineTimer().start(settings.clock, end, cut) }
    if (this.#wantsMessage) idle?.restart()
    this.#outbox.stopKeeping()
  }

  #streamListener(): Partial<InterceptingListener> {
    return {
      onReceiveMetadata: (headers) => this.#listener?.onReceiveMetadata?.(headers),
      onReceiveMessage: (message) => {
        this.#streaming?.idle?.stop()
        scopes.run(this.#context, () => this.#listener?.onReceiveMessage?.(message))
      },
    }
  }

  #end(ending: FinalStatus): void {
    this.#streaming?.deadline.stop()
    this.#streaming?.idle?.stop()
    this.#outbox.close()
    scopes.run(this.#context, () => this.#listener?.onReceiveStatus?.(ending))
  }
}
