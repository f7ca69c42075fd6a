// A vendor's SDK may call us with its own retries left on. Its headers show it, and only one of us should retry.
import { BoundedMap } from '../../base/bounded-map.ts'
import { SHOULD_RETRY } from '../../failures/advice.ts'
import type { HeaderReader } from '../../failures/retry-after.ts'
import { IDEMPOTENCY_KEY } from '../../http/headers.ts'

export interface SdkAbove {
  /** It is known to retry, so we do not. */
  readonly retries: boolean
  /** It says that this request repeats an earlier one. */
  readonly isRetry: boolean
  /** The response header that stops its retries when it is `false`. */
  readonly stopHeader?: string
  /** What its retries of this request will have in common. */
  readonly retryId?: string
  /** Whether a first request cannot have the `retryId` of another. */
  readonly idIsUnique?: boolean
}

export function sdkAbove(header: HeaderReader): SdkAbove | undefined {
  // OpenAI, Anthropic and others from the same generator. A first request looks the same with retries on or off.
  const count = header('x-stainless-retry-count')
  if (count) return { retries: count !== '0', isRetry: count !== '0', stopHeader: SHOULD_RETRY, retryId: 'stainless' }

  const aws = header('amz-sdk-request')?.match(/attempt=(\d+); max=(\d+)/)
  if (aws) return { retries: Number(aws[2]) > 1, isRetry: Number(aws[1]) > 1 }

  if (!header('x-stripe-client-user-agent')) return
  const retryId = header(IDEMPOTENCY_KEY)?.match(/^stripe-node-retry-.+/)?.[0]
  return { retries: false, isRetry: false, stopHeader: 'stripe-should-retry', retryId, idIsUnique: true }
}

/** Longer than these SDKs' longest backoff. */
const REMEMBERED_MS = 10_000

/** An error has no header to stop an SDK with. So we remember giving up, and do not send the retries that follow. */
export class GiveUps {
  readonly #latest = new BoundedMap<{ at: number }>()

  add(origin: string | undefined, { retryId }: SdkAbove, now: number): void {
    if (retryId) this.#latest.remember(`${origin} ${retryId}`, () => ({ at: now })).at = now
  }

  clear(): void {
    this.#latest.clear()
  }

  covers(origin: string | undefined, { retryId, isRetry, idIsUnique }: SdkAbove, now: number): boolean {
    const giveUp = (isRetry || idIsUnique) && this.#latest.get(`${origin} ${retryId}`)
    return !!giveUp && now - giveUp.at < REMEMBERED_MS
  }
}
