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
  const fetch: Fetch = async (input, init) => {
    const response = await (options.fetch ?? globalThis.fetch)(input, init)
    // Streams of events and downloads go to the caller as they come.
    if (!response.headers.get('content-type')?.startsWith('application/json')) return response
    await response.clone().arrayBuffer()
    return response
  }

  async function retryOn(failure: unknown) {
    // The user's `retryOn` may read the body too.
    const own = failure instanceof Response && failure.status === 429 ? failure.clone() : failure
    return (await options.retryOn?.(failure)) ?? sdkRetries(own)
  }

  return createFetch({ ...options, fetch, retryOn })
}

async function sdkRetries(failure: unknown): Promise<boolean | undefined> {
  const { status } = Object(failure)
  if (status === 429 && (await (failure as Response).text()).includes(`"${OUT_OF_QUOTA}"`)) return false
  return status === undefined || status === 409 || status >= 500 || undefined
}
