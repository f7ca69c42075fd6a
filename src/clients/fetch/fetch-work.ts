import type { Attempt } from '../../engine/attempt.ts'
import type { Call } from '../../engine/call.ts'
import type { CallReport } from '../../engine/events.ts'
import type { Failure } from '../../engine/failure.ts'
import { reportOf } from '../../engine/report.ts'
import type { Safety, Work } from '../../engine/work.ts'
import { overrule } from '../../failures/classify-error.ts'
import { classifyStatus, statusFailure } from '../../failures/classify-status.ts'
import { REQUEST_ATTEMPT, REQUEST_RETRY, REQUEST_TIMEOUT } from '../../http/headers.ts'
import { writeAttemptHeaders } from '../../http/outgoing.ts'
import { scopes } from '../../scope/context.ts'
import { watchBody } from './body-watch.ts'
import { discardResponse } from './discard.ts'
import type { FetchInput, Outgoing } from './outgoing.ts'
import { redirectsAreVisible } from './platform.ts'
import { followRedirects } from './redirect.ts'
import { ReplayStream } from './replay-stream.ts'

// A property, since a WeakMap with every recent response in it slows garbage collection.
const REPORT = Symbol('stormless report')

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
  readonly #request: Outgoing
  readonly #stream: ReplayStream | undefined
  readonly #resolve: (response: Response) => void
  readonly #reject: (error: unknown) => void
  #controller: AbortController | undefined
  #redirected = false

  constructor(request: Outgoing, resolve: (response: Response) => void, reject: (error: unknown) => void) {
    this.safety = request.safety
    this.key = request.key
    this.method = request.method.toUpperCase()
    this.origin = request.url?.origin
    this.#request = request
    this.#stream = request.body instanceof ReplayStream ? request.body : undefined
    this.#resolve = resolve
    this.#reject = reject
  }

  get replayable(): boolean {
    return this.#stream?.replayable ?? true
  }

  get opaque(): boolean {
    return this.#redirected || this.#request.redirects === 'hidden'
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
    if (this.#stream) attempt.onAbandon = () => this.#stream?.hold()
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
      (error) => {
        if (!attempt.abandoned) this.#stream?.hold()
        // The caller's own stream broke, which says nothing about the dependency.
        if (this.#stream?.failed) attempt.call.cancel(error)
        attempt.fail(error)
      },
    )
  }

  discard(response: Response): void {
    discardResponse(response)
  }

  resolve(response: Response, call: Call<Response>): void {
    const { input, signal } = this.#request
    this.#stream?.finish(false)
    const now = call.settings.clock.now()
    Reflect.set(response, REPORT, reportOf(call, now))
    watchBody(response, { controller: this.#controller as AbortController, input, signal }, call, now)
    this.#resolve(response)
  }

  reject(error: unknown): void {
    this.#stream?.finish(true)
    this.#reject(error)
  }

  #fetch(attempt: Attempt<Response>, input: FetchInput, method: string, headers: Headers): Promise<Response> {
    const { fetch, init, body, redirects } = this.#request
    // V8 is slow to add fields after a spread.
    const sent: RequestInit = Object.assign({}, init, { method, headers, signal: attempt.controller.signal })
    if (redirects === 'ours') sent.redirect = 'manual'
    if (method === 'GET' && this.#redirected) sent.body = null
    else if (body instanceof ReplayStream) Object.assign(sent, { body: body.open(), duplex: 'half' })
    else if (body !== undefined) sent.body = body
    // An injected fetch may hold a policy of its own. The platform's cannot, and a scope would slow its every promise.
    if (fetch) return Promise.resolve(scopes.run(attempt, fetch, input, sent))
    // The global is read each time, so that mocks installed later work.
    return Promise.resolve(globalThis.fetch(input, Object.assign(sent, { [OWN_ATTEMPT]: true })))
  }

  #onResponse(attempt: Attempt<Response>, response: Response): void {
    try {
      attempt.status = response.status
      const failure = response.status >= 400 ? this.#classify(attempt, response) : undefined
      if (failure && !attempt.abandoned) this.#stream?.hold()
      attempt.answer(response, failure)
    } catch (bug) {
      discardResponse(response)
      attempt.fail(bug)
    }
  }

  #classify(attempt: Attempt<Response>, response: Response): Failure | undefined {
    const header = (name: string) => response.headers.get(name)
    const ours = classifyStatus(response.status, header, this.safety === 'keyed')
    const verdict = attempt.call.settings.retryOn?.(response)
    const failure = overrule(verdict, ours, verdict ? statusFailure(response.status, header) : undefined)
    if (!failure && response.status >= 500) this.#passOnRefusal(attempt, statusFailure(response.status, header))
    // The write itself was accepted, whatever became of the page that it pointed to.
    return failure && this.#redirected ? { ...failure, outcome: 'unknown' } : failure
  }

  /** No one retries a 500, but the code around this call may turn it into a failure that someone would. */
  #passOnRefusal({ call }: Attempt<Response>, failure: Failure): void {
    if (failure.retriedBelow && call.settings.layer !== 'every') call.parent?.reportGiveUp(failure)
  }
}
