import type { Attempt, CallEnd } from '../../engine/work.ts'
import { scopes } from '../../scope/context.ts'
import type { HttpClient } from '../http/client.ts'
import { attachReport, HOP_HEADERS, HttpWork } from '../http/http-work.ts'
import { InRequest, interceptorExists } from '../http/nesting.ts'
import { ReplayStream } from '../http/replay-stream.ts'
import { withProgress } from '../http/request-body.ts'
import { watchBody } from './body-watch.ts'
import { FetchAnswer, withIdleLimit } from './fetch-answer.ts'
import type { FetchInput, Outgoing } from './outgoing.ts'
import { preventResend, redirectsAreVisible } from './platform.ts'
import { followRedirects } from './redirect.ts'

const OWN_ATTEMPT = Symbol('stormless attempt')

/** Whether these are the options of an attempt on its way to the global fetch. */
export const isOwnAttempt = (init: object | undefined): boolean => !!init && OWN_ATTEMPT in init

/** One fetch, as work for the loop. */
export class FetchWork extends HttpWork<FetchAnswer> {
  readonly wantsReport = true
  readonly #request: Outgoing
  readonly #resolve: (response: Response) => void
  readonly #reject: (error: unknown) => void
  #headers: Headers | undefined
  #controller: AbortController | undefined

  constructor(
    client: HttpClient,
    request: Outgoing,
    resolve: (response: Response) => void,
    reject: (error: unknown) => void,
  ) {
    super(client, request.facts)
    this.#request = request
    this.#headers = request.headers
    if (request.body instanceof ReplayStream) this.upload = request.body
    this.#resolve = resolve
    this.#reject = reject
  }

  get headers(): Headers {
    this.#headers ??= new Headers()
    return this.#headers
  }

  protected transmit(attempt: Attempt<FetchAnswer>): void {
    const { input, url, method, redirects, announces } = this.#request
    const headers = new Headers(this.#headers)
    if (announces && this.#headers) for (const name of HOP_HEADERS) headers.delete(name)
    this.writeHeaders(attempt, (name, value) => headers.set(name, value), announces)
    this.#controller = attempt.controller
    let answer = this.#fetch(attempt, input, method, headers)
    // The first test lets a browser's bundle drop the code.
    if (redirectsAreVisible && redirects === 'ours' && url) {
      answer = answer.then((response) =>
        followRedirects(response, { url, method, headers }, (hop) => {
          this.redirected = true
          return this.#fetch(attempt, hop.url.href, hop.method, hop.headers)
        }),
      )
    }
    answer
      .then(
        (response) => this.onAnswer(attempt, new FetchAnswer(response)),
        (error) => this.onError(attempt, error, redirects === 'hidden'),
      )
      .catch((bug) => attempt.fail(bug))
  }

  protected deliver(answer: FetchAnswer, end: CallEnd): void {
    const { input, signal } = this.#request
    const { settings, idleMs } = this.client
    const controller = this.#controller as AbortController
    const response = idleMs ? withIdleLimit(answer.response, controller, settings.clock, idleMs) : answer.response
    attachReport(response, end)
    watchBody(response, { controller, input, signal }, end, settings.clock)
    this.#resolve(response)
  }

  protected fail(error: unknown): void {
    this.#reject(error)
  }

  async #fetch(attempt: Attempt<FetchAnswer>, input: FetchInput, method: string, headers: Headers): Promise<Response> {
    const { fetch, init, body, redirects } = this.#request
    // V8 is slow to add fields after a spread.
    const sent: RequestInit = Object.assign({}, init, { method, headers, signal: attempt.controller.signal })
    if (redirects === 'ours') sent.redirect = 'manual'
    if (method === 'GET' && this.redirected) sent.body = null
    else if (body instanceof ReplayStream) Object.assign(sent, { body: body.open(attempt), duplex: 'half' })
    else if (body !== undefined) sent.body = withProgress(body, attempt)
    if (this.safety === 'unsafe' && method !== 'GET') preventResend(sent)
    // The global is read each time, so that mocks installed later work.
    const send = fetch ?? globalThis.fetch
    if (!fetch) Object.assign(sent, { [OWN_ATTEMPT]: true })
    // An injected fetch may hold a policy of its own.
    return await (fetch || interceptorExists
      ? scopes.run(new InRequest(attempt), send, input, sent)
      : send(input, sent))
  }
}
