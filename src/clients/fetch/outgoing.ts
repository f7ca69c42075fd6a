import type { PolicyOptions } from '../../engine/options.ts'
import type { HttpClient, RequestOptions, RequestTraits } from '../http/client.ts'
import type { ReplayStream } from '../http/replay-stream.ts'
import { type Body, freezeBody } from '../http/request-body.ts'
import { parseUrl } from '../http/url.ts'
import { pageUrl, redirectsAreVisible } from './platform.ts'

// Node's own types have no global `RequestInfo`.
export type FetchInput = string | URL | Request
export type Fetch = (input: FetchInput, init?: RequestInit) => Promise<Response>

export interface RetryInit extends Omit<RequestInit, 'body'>, RequestOptions {
  body?: Body | null
  duplex?: 'half'
}

/** The arguments of one fetch, read once and fixed for all its attempts. */
export interface Outgoing {
  readonly fetch: Fetch | undefined
  readonly input: RequestInfo
  readonly init: Omit<RequestInit, 'body'>
  /** Absent if it does not parse, which is for the underlying fetch to judge. */
  readonly url: URL | undefined
  readonly method: string
  readonly headers: Headers | undefined
  readonly body: BodyInit | ReplayStream | undefined
  readonly signal: AbortSignal | undefined
  readonly facts: RequestTraits
  /** Whether we follow a write's redirects, or the platform does so unseen. Absent when it makes no difference. */
  readonly redirects: 'ours' | 'hidden' | undefined
  /** Whether to send the deadline and attempt headers. */
  readonly announces: boolean
}

export const asRequest = (input: FetchInput): Request | undefined =>
  typeof input === 'object' && 'method' in input ? input : undefined

export function readArguments(
  input: FetchInput,
  options: RetryInit,
  client: HttpClient,
  own: Fetch | undefined,
): Outgoing {
  const request = asRequest(input)
  const { idempotencyKey, idempotent, body, ...init } = options
  // fetch ignores options that it does not know, so these would seem to work.
  if ((init as PolicyOptions).deadlineMs || (init as PolicyOptions).attempts) {
    throw new TypeError('Give `deadlineMs` and `attempts` to createFetch(). For one request, use withDeadline()')
  }
  // fetch forgets these two of a `Request` when it is given any options, and ours always has some.
  if (request) {
    init.referrer ??= request.referrer
    init.referrerPolicy ??= request.referrerPolicy
  }
  const page = pageUrl()
  const href = request?.url ?? String(input)
  const url = parseUrl(href, page)
  // A `Request` given as the options has its fields on its prototype, where a copy misses them.
  const method = options.method ?? request?.method ?? 'GET'
  const givenHeaders = options.headers ?? request?.headers
  const redirect = options.redirect ?? request?.redirect ?? 'follow'
  const headers = givenHeaders && new Headers(givenHeaders)
  const facts = client.describe(method, url?.origin, (name) => headers?.get(name), { idempotencyKey, idempotent })

  // An integrity check would be made on the redirect itself.
  const canFollow = redirectsAreVisible && url && !(options.integrity ?? request?.integrity)
  return {
    fetch: own,
    input: request ?? href,
    init: redirect === 'follow' ? init : { ...init, redirect },
    url,
    method,
    headers,
    body: body == null ? undefined : freezeBody(body, client.maxReplayBytes),
    signal: (options.signal === undefined ? request?.signal : options.signal) ?? undefined,
    facts,
    redirects: facts.safety === 'safe' || redirect !== 'follow' ? undefined : canFollow ? 'ours' : 'hidden',
    // Across origins, a browser would ask leave for our headers with a preflight.
    announces: (!page || location.origin === url?.origin) && !cachedByHeaders(facts.method, options, own ?? fetch),
  }
}

/** Next.js keys its cache by a request's headers, so one that changes every time would defeat it. */
function cachedByHeaders(method: string, options: RetryInit, fetch: Fetch): boolean {
  const mayBeCached = method === 'GET' || method === 'HEAD' || options.cache === 'force-cache'
  return options.cache !== 'no-store' && ('next' in options || (mayBeCached && '__nextPatched' in fetch))
}
