import { finished, Readable } from 'node:stream'
import type { Dispatcher } from 'undici'
import { timeoutError } from '../../base/abort.ts'
import type { RetryOn } from '../../engine/options.ts'
import type { Attempt } from '../../engine/work.ts'
import { classifyError } from '../../failures/classify-error.ts'
import { type HttpAnswer, SMALL_BODY_BYTES } from '../http/answer.ts'
import { askAboutStream, drain, ignore } from '../http/node-body.ts'

export type UndiciHeaders = Record<string, string | string[] | undefined>

/** What an attempt reports to. */
export interface UndiciListener {
  readonly url: string
  onContext(context: unknown): void
  onRedirect(): void
  onInformation(status: number, headers: UndiciHeaders, statusText?: string): void
  onAnswer(attempt: Attempt<UndiciAttempt>, answer: UndiciAttempt): void
  onError(attempt: Attempt<UndiciAttempt>, error: unknown): void
  onProgress(event: 'onResponseStarted' | 'onRequestSent' | 'onBodySent', chunk?: unknown): void
}

/** Where the body of the chosen response goes. */
export interface BodyReader {
  onData(chunk: Buffer): void
  onEnd(): void
  onBreak(error: Error): void
}

/** undici's handler for one attempt, and then its answer. A body that arrives before it has a reader is held. */
export class UndiciAttempt implements Dispatcher.DispatchHandler, HttpAnswer {
  status = 0
  statusText = ''
  headers: UndiciHeaders = {}
  trailers: UndiciHeaders = {}
  controller: Dispatcher.DispatchController | undefined
  readonly #attempt: Attempt<UndiciAttempt>
  readonly #listener: UndiciListener
  #reader: BodyReader | undefined
  #held: Readable | undefined
  #isOver = false

  constructor(attempt: Attempt<UndiciAttempt>, listener: UndiciListener) {
    this.#attempt = attempt
    this.#listener = listener
  }

  readonly header = (name: string): string | undefined => this.headers[name]?.toString()

  onRequestStart(controller: Dispatcher.DispatchController, context: unknown): void {
    // Only the redirect interceptor, composed before ours, starts a request twice.
    if (this.controller && context && !this.#attempt.abandoned) this.#listener.onRedirect()
    this.controller = controller
    if (this.#attempt.abandoned) controller.abort(timeoutError())
    else if (context) this.#listener.onContext(context)
  }

  onBodySent(chunk: unknown): void {
    this.#listener.onProgress('onBodySent', chunk)
  }

  onRequestSent(): void {
    this.#listener.onProgress('onRequestSent')
  }

  onResponseStarted(): void {
    this.#listener.onProgress('onResponseStarted')
  }

  onResponseStart(controller: Dispatcher.DispatchController, status: number, headers: UndiciHeaders, text = ''): void {
    this.controller = controller
    if (status < 200) return this.#listener.onInformation(status, headers, text)
    this.status = status
    this.statusText = text
    this.headers = headers
    this.#listener.onAnswer(this.#attempt, this)
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    if (this.#reader) this.#reader.onData(chunk)
    else if (!this.#hold().push(chunk)) controller.pause()
  }

  onResponseEnd(_: unknown, trailers: UndiciHeaders): void {
    this.#isOver = true
    this.trailers = trailers
    if (this.#reader) this.#reader.onEnd()
    else this.#hold().push(null)
  }

  onResponseError(_: unknown, error: Error): void {
    this.#isOver = true
    if (this.#reader) return this.#reader.onBreak(error)
    if (this.status) return void this.#hold().destroy(error)
    // A connection refused after something was written was a redirect's. A refused stream was this request's own.
    const isRefusal = classifyError(error)?.outcome === 'not-sent' && !/HTTP2/.test(Reflect.get(error, 'code'))
    if (this.controller && isRefusal) this.#listener.onRedirect()
    this.#listener.onError(this.#attempt, error)
  }

  ask(retryOn: RetryOn) {
    const { status, statusText, headers } = this
    return askAboutStream(retryOn, { status, statusText, headers, url: this.#listener.url }, this.#hold())
  }

  setHeader(name: string, value: string): void {
    this.headers[name] = value
    // Readers prefer the raw list, where there is one.
    const raw = this.controller?.rawHeaders as Buffer[] | undefined
    if (!Array.isArray(raw)) return
    const at = raw.findIndex((each, index) => index % 2 === 0 && `${each}`.toLowerCase() === name)
    raw.splice(at < 0 ? raw.length : at, 2, Buffer.from(name), Buffer.from(value))
  }

  discard(): void {
    drain(this.#hold())
  }

  /** The reader hears nothing before this returns. */
  readInto(reader: BodyReader): void {
    const held = this.#held
    if (!held) this.#reader = reader
    else {
      held.on('data', (chunk) => reader.onData(chunk))
      finished(held, (error) => (error ? reader.onBreak(error) : reader.onEnd()))
    }
  }

  pause(): void {
    ;(this.#held ?? this.controller)?.pause()
  }

  resume(): void {
    ;(this.#held ?? this.controller)?.resume()
  }

  abort(reason: Error): void {
    if (this.#held) this.#held.destroy(reason)
    else if (!this.#isOver) this.controller?.abort(reason)
  }

  #hold(): Readable {
    this.#held ??= new Readable({
      highWaterMark: SMALL_BODY_BYTES,
      read: () => this.controller?.resume(),
      destroy: (error, done) => {
        if (!this.#isOver) this.controller?.abort(error ?? new Error('The response was discarded'))
        done(error)
      },
    }).on('error', ignore)
    return this.#held
  }
}
