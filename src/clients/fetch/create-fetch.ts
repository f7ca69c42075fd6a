import { FUNCTION } from '../../base/check.ts'
import { currentScope } from '../../scope/context.ts'
import { CLIENT_RULES, type ClientControls, type ClientOptions, HttpClient } from '../http/client.ts'
import { takeBody } from '../http/request-body.ts'
import { FetchWork, isOwnAttempt } from './fetch-work.ts'
import { asRequest, type Fetch, type FetchInput, type RetryInit, readArguments } from './outgoing.ts'

export interface FetchOptions extends ClientOptions {
  /** The fetch to send with. Default: the global one. */
  fetch?: Fetch
}

export interface RetryingFetch extends ClientControls {
  (input: FetchInput, init?: RetryInit): Promise<Response>
}

/**
 * Makes a drop-in `fetch` with a policy for each origin. Keep it and reuse it: it holds the budgets and breakers.
 *
 * @example
 * const fetch = createFetch({ deadlineMs: 2_000 })
 * await fetch(url, { method: 'POST', body, idempotencyKey: true })
 */
export function createFetch(options: FetchOptions = {}): RetryingFetch {
  const client = new HttpClient(options, { ...CLIENT_RULES, fetch: FUNCTION })
  const { fetch } = options
  const original = globalThis.fetch

  function retryingFetch(input: FetchInput, init?: RetryInit): Promise<Response> {
    // The global fetch has been replaced with this one, or with a wrapper around it.
    if (isOwnAttempt(init)) return original(input, init as RequestInit)
    return new Promise((resolve, reject) => {
      const parent = currentScope()
      const start = (complete: RetryInit) => {
        const outgoing = readArguments(input, complete, client, fetch)
        new FetchWork(client, outgoing, resolve, reject).createCall(parent).start(outgoing.signal)
      }
      const request = asRequest(input)
      // Firefox has no `body` on a request, so there it is undefined rather than null.
      const hasBody = request && request.body !== null && request.method !== 'GET' && request.method !== 'HEAD'
      if (!hasBody || init?.body != null) return start(init ?? {})
      const body = takeBody(request)
      if (body instanceof Promise) body.then((bytes) => start({ ...init, body: bytes })).catch(reject)
      else start({ ...init, body })
    })
  }
  return Object.assign(retryingFetch, client.controls)
}
