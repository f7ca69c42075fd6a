import { finished, Readable } from 'node:stream'
import type { AxiosError, AxiosResponse, AxiosStatic, InternalAxiosRequestConfig } from 'axios'
import { type Cancellable, unwatchAbort, watchAbort } from '../../base/abort.ts'
import { MAX_SILENCE_MS } from '../../engine/attempt.ts'
import type { Settings } from '../../engine/options.ts'
import type { Attempt, CallEnd } from '../../engine/work.ts'
import type { Scope } from '../../scope/scope.ts'
import type { HttpClient } from '../http/client.ts'
import { copyHeaders, toHeaders } from '../http/header-record.ts'
import { attachReport, HOP_HEADERS, HttpWork } from '../http/http-work.ts'
import { isStream, limitBody, replayOf } from '../http/node-body.ts'
import { freezeBody, withProgress } from '../http/request-body.ts'
import { parseUrl } from '../http/url.ts'
import { AxiosAnswer, readBody } from './axios-answer.ts'

/** A form from the form-data package. */
interface StreamedForm extends Readable {
  getHeaders(): Record<string, string>
  getLength(done: (error: unknown, length: number) => void): void
}

/** A `CancelToken` has these, though its type does not say so. */
interface Subscribable {
  subscribe(listener: (reason: unknown) => void): void
  unsubscribe(listener: (reason: unknown) => void): void
}

function originOf({ url = '', baseURL, allowAbsoluteUrls, socketPath }: InternalAxiosRequestConfig) {
  const isRelative = allowAbsoluteUrls === false || !/^([a-z][a-z\d+.-]*:)?\/\//i.test(url)
  return socketPath ?? parseUrl(baseURL && isRelative ? baseURL : url)?.origin
}

/**
 * One axios request. Each attempt asks for a stream, so that the call settles when the headers arrive, as a fetch does,
 * and the default deadline never cuts a download.
 */
export class AxiosWork extends HttpWork<AxiosAnswer> {
  readonly wantsReport = true
  readonly #axios: AxiosStatic
  readonly #config: InternalAxiosRequestConfig
  readonly #resolve: (response: AxiosResponse) => void
  readonly #reject: (error: unknown) => void
  #data: unknown
  #edited: Headers | undefined
  #stopListening: (() => void) | undefined

  constructor(
    axios: AxiosStatic,
    client: HttpClient,
    config: InternalAxiosRequestConfig,
    resolve: (response: AxiosResponse) => void,
    reject: (error: unknown) => void,
  ) {
    const header = (name: string) => config.headers.get(name)?.toString()
    super(client, client.describe(config.method ?? 'get', originOf(config), header, config))
    this.#axios = axios
    this.#config = config
    this.#resolve = resolve
    this.#reject = reject
  }

  get headers(): Headers {
    this.#edited ??= toHeaders(this.#config.headers)
    return this.#edited
  }

  start(parent: Scope | undefined): void {
    const { data, headers, signal, cancelToken } = this.#config
    const call = this.createCall(parent, this.#settings())
    const start = () => call.start(signal as AbortSignal | undefined)
    if (cancelToken) {
      const token = cancelToken as unknown as Subscribable
      const cancel = (reason: unknown) => call.cancel(reason)
      this.#stopListening = () => token.unsubscribe(cancel)
      token.subscribe(cancel)
    }
    if (!isStream(data)) {
      // axios draws a new boundary each time it encodes a form.
      this.#data = data instanceof FormData ? freezeBody(data, 0) : data
      return start()
    }
    const form = 'getHeaders' in data && 'getLength' in data ? (data as StreamedForm) : undefined
    const measured = form && new Promise<number>((done) => form.getLength((error, length) => done(error ? -1 : length)))
    this.upload = replayOf(data, this.client.maxReplayBytes)
    if (!form || !measured) return start()
    headers.setContentType(form.getHeaders()['content-type'] as string)
    measured.then((length) => {
      if (length >= 0) headers.setContentLength(length, false)
      start()
    })
  }

  /** A request that is allowed longer than the default deadline gets that long. */
  #settings(): Settings {
    const { settings } = this.client
    const deadlineMs = Number(this.#config.timeout)
    if (!settings.deadlineIsDefault || !(deadlineMs > settings.deadlineMs)) return settings
    // Under a default deadline, a write would be cut for its silence first.
    return { ...settings, deadlineMs, deadlineIsDefault: deadlineMs <= MAX_SILENCE_MS }
  }

  protected transmit(attempt: Attempt<AxiosAnswer>): void {
    const config = this.#config
    const { headers, beforeRedirect } = config
    if (this.#edited) copyHeaders(this.#edited, headers)
    headers.delete(HOP_HEADERS)
    this.writeHeaders(attempt, (name, value) => headers.set(name, value, true))
    const sent: InternalAxiosRequestConfig = Object.assign(Object.create(null), config)
    sent.data = this.upload
      ? Readable.from(this.upload.open(attempt), { objectMode: false })
      : withProgress(this.#data, attempt)
    sent.responseType = 'stream'
    sent.signal = attempt.controller.signal
    sent.cancelToken = undefined
    sent.beforeRedirect = (...hop) => {
      this.redirected = this.safety !== 'safe'
      beforeRedirect?.(...hop)
    }
    this.#axios
      .getAdapter('http')(sent)
      .then(
        (response) => this.#onResponse(attempt, response),
        (error: AxiosError) => {
          // Interceptors send `error.config` again, so it must be the caller's and not this attempt's.
          if (error?.config) error.config = config
          if (error?.response) this.#onResponse(attempt, error.response, error)
          else this.onError(attempt, error)
        },
      )
      .catch((bug) => attempt.fail(bug))
  }

  #onResponse(attempt: Attempt<AxiosAnswer>, response: AxiosResponse, rejection?: AxiosError): void {
    response.config = this.#config
    this.onAnswer(attempt, new AxiosAnswer(response, rejection))
  }

  protected deliver({ response, body, rejection }: AxiosAnswer, end: CallEnd): void {
    const config = this.#config
    const settle = () => (rejection ? this.#reject(rejection) : this.#resolve(response))
    attachReport(response, end)
    this.#stopListening?.()
    if (config.responseType === 'stream') {
      finished(body, this.#watch(body, end, this.client.idleMs))
      return settle()
    }
    // A call that waits for its whole body must still settle.
    const stop = this.#watch(body, end, this.client.idleMs ?? MAX_SILENCE_MS)
    readBody(body, config, (error, data) => {
      stop()
      response.data = data
      if (!error) return settle()
      if (this.#axios.isAxiosError(error)) return this.#reject(Object.assign(error, { config }))
      this.#reject(this.#wrap(error, response))
    })
  }

  protected fail(error: unknown, end: CallEnd): void {
    this.#stopListening?.()
    this.#reject(end.failure ? this.#wrap(error as Error) : error)
  }

  /** Interceptors expect an `AxiosError`, with the `config` and with a `code` that names the cause. */
  #wrap(error: Error, response?: AxiosResponse): AxiosError {
    const { AxiosError } = this.#axios
    const { code, request } = Object(error.cause ?? error)
    const timedOut = error.name === 'TimeoutError' || Reflect.get(error, 'reason') === 'deadline'
    const ours = timedOut ? AxiosError.ETIMEDOUT : typeof code === 'string' ? code : AxiosError.ERR_NETWORK
    return AxiosError.from(error, ours, this.#config, response?.request ?? request, response)
  }

  /** The body still answers to the caller's signal, token and deadline. Returns a function that ends that. */
  #watch(body: Readable, end: CallEnd, idleMs: number | undefined): () => void {
    const stopTimers = limitBody(body, this.client, end, idleMs)
    const signal = this.#config.signal as AbortSignal | undefined
    const token = this.#config.cancelToken as unknown as Subscribable | undefined
    if (!signal && !token) return stopTimers
    const download: Cancellable = { cancel: () => body.destroy(new this.#axios.CanceledError(undefined, this.#config)) }
    if (signal?.aborted) download.cancel(signal.reason)
    else if (signal) watchAbort(signal, download)
    token?.subscribe(download.cancel)
    return () => {
      stopTimers()
      if (signal) unwatchAbort(signal, download)
      token?.unsubscribe(download.cancel)
    }
  }
}
