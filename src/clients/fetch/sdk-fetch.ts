import { OUT_OF_QUOTA } from '../../failures/vendors.ts'
import { createFetch, type FetchOptions, type RetryingFetch } from './create-fetch.ts'
import type { Fetch } from './outgoing.ts'

/**
 * `createFetch` for a vendor's SDK whose own retries are off. It also retries all that the SDKs of Stripe, OpenAI and
 * Anthropic would have: any 5xx, a 409, any failure to get an answer, and a JSON body that breaks or stalls.
 *
 * @example
 * new OpenAI({ fetch: createSdkFetch({ idempotent: true, deadlineMs: 600_000 }), maxRetries: 0 })
 */
export function createSdkFetch(options: FetchOptions = {}): RetryingFetch {
  const outOfQuota = new WeakSet<Response>()

  const fetch: Fetch = async (input, init) => {
    const response = await (options.fetch ?? globalThis.fetch)(input, init)
    // Streams of events and downloads go to the caller as they come.
    if (!response.headers.get('content-type')?.startsWith('application/json')) return response
    const body = await response.clone().arrayBuffer()
    if (response.status === 429 && new TextDecoder().decode(body).includes(`"${OUT_OF_QUOTA}"`))
      outOfQuota.add(response)
    return response
  }

  function sdkRetries(failure: unknown): boolean | undefined {
    const { status } = Object(failure)
    if (outOfQuota.has(failure as Response)) return false
    return status === undefined || status === 409 || status >= 500 || undefined
  }

  return createFetch({ ...options, fetch, retryOn: (failure) => options.retryOn?.(failure) ?? sdkRetries(failure) })
}
