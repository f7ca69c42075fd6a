import type { Dispatcher } from 'undici'
import { timeoutError } from '../../base/abort.ts'
import type { Call } from '../../engine/call.ts'
import type { Attempt, CallEnd } from '../../engine/work.ts'
import type { Scope } from '../../scope/scope.ts'
import { DeadlineTimer, IdleTimer } from '../http/body-timers.ts'
import type { HttpClient } from '../http/client.ts'
import { toHeaders } from '../http/header-record.ts'
import { HttpWork } from '../http/http-work.ts'
import { ReplayStream } from '../http/replay-stream.ts'
import { withProgress } from '../http/request-body.ts'
import { type BodyReader, UndiciAttempt, type UndiciHeaders, type UndiciListener } from './undici-attempt.ts'
import { DispatchHeaders, repeatableBody } from './undici-request.ts'

/** One dispatch. To the caller's handler it is the controller of one request, however many attempts that takes. */
export class UndiciWork
  extends HttpWork<UndiciAttempt>
  implements Dispatcher.DispatchController, UndiciListener, BodyReader
{
  aborted = false
  paused = false
  reason: Error | null = null
  readonly #dispatch: Dispatcher['dispatch']
  readonly #request: Dispatcher.DispatchOptions
  readonly #handler: Dispatcher.DispatchHandler
  readonly #headers: DispatchHeaders
  readonly #body: unknown
  #edited: Headers | undefined
  #call: Call | undefined
  #latest: UndiciAttempt | undefined
  #isReading = false
  #deadline: DeadlineTimer | undefined
  #idle: IdleTimer | undefined

  constructor(
    client: HttpClient,
    dispatch: Dispatcher['dispatch'],
    request: Dispatcher.DispatchOptions,
    handler: Dispatcher.DispatchHandler,
  ) {
    const headers = new DispatchHeaders(request.headers)
    const { origin, method, idempotent } = request
    const own = { idempotent: idempotent ?? undefined }
    super(client, client.describe(method, typeof origin === 'object' ? origin.origin : origin, headers.get, own))
    this.#dispatch = dispatch
    this.#request = request
    this.#handler = handler
    this.#headers = headers
    this.#body = repeatableBody(request.body, client.maxReplayBytes)
    if (this.#body instanceof ReplayStream) this.upload = this.#body
  }

  get url(): string {
    return `${this.origin ?? ''}${this.#request.path}`
  }

  get headers(): Headers {
    this.#edited ??= toHeaders(this.#headers.with(() => {}))
    return this.#edited
  }

  get rawHeaders() {
    return this.#latest?.controller?.rawHeaders
  }

  get rawTrailers() {
    return this.#latest?.controller?.rawTrailers
  }

  start(parent: Scope | undefined): void {
    this.#call = this.createCall(parent)
    // At once, so that the caller can abort while the call waits for a slot or for its next attempt.
    this.#handler.onRequestStart?.(this, undefined)
    if (!this.aborted) this.#call.start()
  }

  abort(reason: Error): void {
    if (this.aborted) return
    this.aborted = true
    this.reason = reason ?? new DOMException('The operation was aborted', 'AbortError')
    if (this.#isReading) this.#latest?.abort(this.reason)
    else this.#call?.cancel(this.reason)
  }

  pause(): void {
    this.paused = true
    this.#idle?.stop()
    if (this.#isReading) this.#latest?.pause()
  }

  resume(): void {
    if (!this.paused) return
    this.paused = false
    this.#idle?.restart()
    if (this.#isReading) this.#latest?.resume()
  }

  protected transmit(attempt: Attempt<UndiciAttempt>): void {
    const given = this.#edited ? new DispatchHeaders(this.#edited) : this.#headers
    const headers = given.with((set) => this.writeHeaders(attempt, set))
    const body = this.upload ? this.upload.open(attempt).values() : withProgress(this.#body, attempt)
    this.#latest = new UndiciAttempt(attempt, this)
    this.#dispatch(Object.assign({}, this.#request, { headers, body }), this.#latest)
  }

  override abandon(): void {
    super.abandon()
    this.#latest?.abort(this.reason ?? timeoutError())
  }

  onContext(context: unknown): void {
    this.#handler.onRequestStart?.(this, context)
  }

  onRedirect(): void {
    this.redirected = this.safety !== 'safe'
  }

  onInformation(status: number, headers: UndiciHeaders, statusText?: string): void {
    this.#handler.onResponseStart?.(this, status, headers, statusText)
    // Node's fetch asks for a pause here, and has no way to end it.
    this.paused = false
  }

  onProgress(event: string, chunk?: unknown): void {
    ;(this.#handler as Record<string, (chunk: unknown) => void>)[event]?.(chunk)
  }

  protected deliver(answer: UndiciAttempt, end: CallEnd): void {
    const { settings, idleMs } = this.client
    const cut = (error: Error) => this.abort(error)
    this.#isReading = true
    answer.readInto(this)
    // A listener has aborted it while the call was settling.
    if (this.reason) return answer.abort(this.reason)
    this.#idle = idleMs ? new IdleTimer(settings.clock, idleMs, cut) : undefined
    this.#idle?.restart()
    try {
      this.#handler.onResponseStart?.(this, answer.status, answer.headers, answer.statusText)
    } catch (bug) {
      return cut(bug as Error)
    }
    if (!this.aborted) this.#deadline = new DeadlineTimer().start(settings.clock, end, cut)
  }

  protected fail(error: unknown): void {
    this.#handler.onResponseError?.(this, error as Error)
  }

  onData(chunk: Buffer): void {
    if (!this.paused) this.#idle?.restart()
    this.#handler.onResponseData?.(this, chunk)
  }

  onEnd(): void {
    this.#stopReading()
    this.#handler.onResponseEnd?.(this, this.#latest?.trailers ?? {})
  }

  onBreak(error: Error): void {
    this.#stopReading()
    this.fail(error)
  }

  #stopReading(): void {
    this.#deadline?.stop()
    this.#idle?.stop()
    this.#idle = undefined
  }
}
