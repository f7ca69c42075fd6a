import type { CallReport } from '../../engine/events.ts'
import type { Settings } from '../../engine/options.ts'
import type { Attempt, CallEnd, Meaning, Work } from '../../engine/work.ts'
import { classifyError } from '../../failures/classify-error.ts'
import { failAttempt, meaningOfStatus, unproven } from '../../failures/judge.ts'
import { markUnknown } from '../../failures/outcome.ts'
import { errorOf } from '../../failures/retry-error.ts'
import { REQUEST_ATTEMPT, REQUEST_RETRY, REQUEST_TIMEOUT } from '../../http/headers.ts'
import { writeAttemptHeaders } from '../../http/outgoing.ts'
import { scopes } from '../../scope/context.ts'
import type { Reason } from '../../scope/failure.ts'
import type { Safety } from '../../scope/verdict.ts'
import { watchBody } from './body-watch.ts'
import { discardResponse } from './discard.ts'
import type { FetchInput, Outgoing } from './outgoing.ts'
import { preventResend, redirectsAreVisible } from './platform.ts'
import { followRedirects } from './redirect.ts'
import { ReplayStream } from './replay-stream.ts'

// A property, since a WeakMap with every recent response in it slows garbage collection.
const REPORT = Symbol.for('stormless report')

/**
 * How a response from `createFetch` was reached: its attempts and waits, and why retrying stopped.
 *
 * @example
 * if (retryInfo(response)?.reason === 'budget') warn('orders is failing for everyone')
 */
export const retryInfo = (response: Response): CallReport | undefined => Reflect.get(response, REPORT)

const OWN_ATTEMPT = Symbol('stormless attempt')

/** Whether these are the options of an attempt on its way to the global fetch. */
export const isOwnAttempt = (init: object | undefined): boolean => !!init && OWN_ATTEMPT in init

/** One fetch, as work for the loop. */
export class FetchWork implements Work<Response> {
  readonly safety: Safety
  readonly key: string | undefined
  readonly method: string
  readonly origin: string | undefined
  readonly wantsReport = true
  readonly #request: Outgoing
  readonly #settings: Settings
  readonly #stream: ReplayStream | undefined
  readonly #resolve: (response: Response) => void
  readonly #reject: (error: unknown) => void
  #controller: AbortController | undefined
  #redirected = false

  constructor(
    request: Outgoing,
    settings: Settings,
    resolve: (response: Response) => void,
    reject: (error: unknown) => void,
  ) {
    this.safety = request.safety
    this.key = request.key
    this.method = request.method.toUpperCase()
    this.origin = request.url?.origin
    this.#request = request
    this.#settings = settings
    this.#stream = request.body instanceof ReplayStream ? request.body : undefined
    this.#resolve = resolve
    this.#reject = reject
  }

  get obstacle(): Reason | undefined {
    return this.#stream?.replayable === false ? 'unsafe' : undefined
  }

  send(attempt: Attempt<Response>): void {
    const { input, url, method, redirects, announces } = this.#request
    const headers = new Headers(this.#request.headers)
    if (announces) {
      // Headers copied from an incoming request describe that hop, not this one.
      if (this.#request.headers)
        for (const name of [REQUEST_TIMEOUT, REQUEST_ATTEMPT, REQUEST_RETRY]) headers.delete(name)
      writeAttemptHeaders(attempt, (name, value) => headers.set(name, value))
    }
    this.#controller = attempt.controller
    this.#redirected = false
    let answer = this.#fetch(attempt, input, method, headers)
    // The first test lets a browser's bundle drop the code.
    if (redirectsAreVisible && redirects === 'ours' && url) {
      answer = answer.then((response) =>
        followRedirects(response, { url, method, headers }, (hop) => {
          this.#redirected = true
          return this.#fetch(attempt, hop.url.href, hop.method, hop.headers)
        }),
      )
    }
    answer.then(
      (response) => this.#onResponse(attempt, response),
      (error) => this.#onError(attempt, error),
    )
  }

  abandon(): void {
    this.#stream?.hold()
  }

  discard(response: Response): void {
    discardResponse(response)
  }

  resolve(response: Response, end: CallEnd): void {
    const { input, signal } = this.#request
    this.#stream?.finish(false)
    Reflect.set(response, REPORT, end.report())
    if (end.failure?.outcome === 'unknown') markUnknown(response)
    watchBody(response, { controller: this.#controller as AbortController, input, signal }, end, this.#settings.clock)
    this.#resolve(response)
  }

  reject(error: unknown, end: CallEnd): void {
    this.#stream?.finish(true)
    this.#reject(errorOf(error, end))
  }

  async #fetch(attempt: Attempt<Response>, input: FetchInput, method: string, headers: Headers): Promise<Response> {
    const { fetch, init, body, redirects } = this.#request
    // V8 is slow to add fields after a spread.
    const sent: RequestInit = Object.assign({}, init, { method, headers, signal: attempt.controller.signal })
    if (redirects === 'ours') sent.redirect = 'manual'
    if (method === 'GET' && this.#redirected) sent.body = null
    else if (body instanceof ReplayStream) Object.assign(sent, { body: body.open(), duplex: 'half' })
    else if (body !== undefined) sent.body = body
    if (this.safety === 'unsafe' && method !== 'GET') preventResend(sent)
    // An injected fetch may hold a policy of its own. The platform's cannot, and a scope would slow its every promise.
    if (fetch) return await scopes.run(attempt, fetch, input, sent)
    // The global is read each time, so that mocks installed later work.
    return await globalThis.fetch(input, Object.assign(sent, { [OWN_ATTEMPT]: true }))
  }

  #onResponse(attempt: Attempt<Response>, response: Response): void {
    try {
      const meaning = this.#meaningOf(response)
      if (meaning.failure && !attempt.abandoned) this.#stream?.hold()
      attempt.answer(response, meaning)
    } catch (bug) {
      discardResponse(response)
      attempt.fail(bug)
    }
  }

  #meaningOf(response: Response): Meaning {
    const { status, headers } = response
    const transient = status >= 400 ? this.#settings.retryOn?.(response) : undefined
    const meaning = meaningOfStatus(status, (name) => headers.get(name), this.safety === 'keyed', transient)
    // The write itself was accepted, whatever became of the page that it pointed to.
    return meaning.failure && this.#redirected
      ? { status, failure: { ...meaning.failure, outcome: 'unknown' } }
      : meaning
  }

  #onError(attempt: Attempt<Response>, error: unknown): void {
    if (!attempt.abandoned) this.#stream?.hold()
    // The caller's own stream broke, which says nothing about the dependency.
    if (this.#stream?.failed) return attempt.cancel(error)
    const failure = classifyError(error)
    const mayHaveLeft = this.#redirected || this.#request.redirects === 'hidden'
    failAttempt(attempt, error, this.#settings.retryOn, mayHaveLeft ? unproven(failure) : failure)
  }
}
