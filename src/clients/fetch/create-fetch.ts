import { remember } from '../../base/bounded-map.ts'
import { BOOLEAN, FINITE, FUNCTION } from '../../base/check.ts'
import { createCall } from '../../engine/call.ts'
import { Dependency, type Snapshot } from '../../engine/dependency.ts'
import { POLICY_RULES, type PolicyOptions, resolveOptions } from '../../engine/options.ts'
import { currentScope } from '../../scope/context.ts'
import { FetchWork, isOwnAttempt } from './fetch-work.ts'
import { asRequest, type Fetch, type FetchInput, type RetryInit, readArguments } from './outgoing.ts'
import { takeBody } from './request-body.ts'

export interface FetchOptions extends PolicyOptions {
  /** The fetch to send with. Default: the global one. */
  fetch?: Fetch
  /** Declares every request safe to repeat, for an API whose POSTs only read. */
  idempotent?: boolean
  /** Gives every write an `Idempotency-Key` if it has none, for an API that honours keys. */
  idempotencyKey?: boolean
  /** How much of a streamed request body is kept for a retry. Past it, the request is not retried. Default 1 MiB. */
  maxReplayBytes?: number
}

export interface RetryingFetch {
  (input: FetchInput, init?: RetryInit): Promise<Response>
  /** The state of each origin's policy. */
  snapshot(): Snapshot[]
}

const FETCH_RULES = { fetch: FUNCTION, idempotent: BOOLEAN, idempotencyKey: BOOLEAN, maxReplayBytes: FINITE }

/**
 * Makes a drop-in `fetch` with a policy for each origin. Keep it and reuse it: it holds the budgets and breakers.
 *
 * @example
 * const fetch = createFetch({ deadlineMs: 2_000 })
 * await fetch(url, { method: 'POST', body, idempotencyKey: true })
 */
export function createFetch(options: FetchOptions = {}): RetryingFetch {
  const settings = resolveOptions(options, { ...POLICY_RULES, ...FETCH_RULES })
  const { name, idempotent = false, idempotencyKey = false, maxReplayBytes = 1 << 20 } = options
  const defaults = { fetch: options.fetch, idempotent, idempotencyKey, maxReplayBytes }
  const origins = new Map<string, Dependency>()
  const dependencyOf = (origin: string) =>
    remember(origins, origin, () => new Dependency({ ...settings, name: name ?? origin }))
  const original = globalThis.fetch

  function retryingFetch(input: FetchInput, init?: RetryInit): Promise<Response> {
    // The global fetch has been replaced with this one, or with a wrapper around it.
    if (isOwnAttempt(init)) return original(input, init as RequestInit)
    return new Promise((resolve, reject) => {
      const parent = currentScope()
      const start = (complete: RetryInit) => {
        const outgoing = readArguments(input, complete, defaults)
        const work = new FetchWork(outgoing, settings, resolve, reject)
        createCall(dependencyOf(work.origin ?? 'fetch'), settings, work, parent).start(outgoing.signal)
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
  return Object.assign(retryingFetch, { snapshot: () => Array.from(origins.values(), (each) => each.snapshot()) })
}
