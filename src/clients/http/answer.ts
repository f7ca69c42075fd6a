import type { RetryOn, Ruling } from '../../engine/options.ts'
import type { HeaderReader } from '../../failures/retry-after.ts'

/** A body up to this size is worth reading: for `retryOn`, or so that its connection can be used again. */
export const SMALL_BODY_BYTES = 65_536
export const MAX_DRAIN_MS = 1000

/** A response whose body no one has read yet, whichever client it came from. */
export interface HttpAnswer {
  readonly status: number
  readonly header: HeaderReader
  /** Whether a redirect led to it. */
  readonly redirected?: boolean
  /** What an SDK that has already read the body made of it. */
  readonly error?: unknown
  /** Asks the user's classifier about it. */
  ask(retryOn: RetryOn): Ruling | PromiseLike<Ruling>
  setHeader(name: string, value: string): void
  discard(): void
}

export interface ResponseParts {
  readonly status: number
  readonly statusText: string
  readonly headers: Headers
  readonly url: string
}

/** A response with another body. The constructor takes no `url`, and no status above 599. */
export function withBody(parts: ResponseParts, body: ReadableStream): Response {
  const { status, statusText, headers, url, redirected = false, type = 'default' } = parts as Response
  const response = new Response(body, { status: Math.min(status, 599), headers })
  for (const [name, value] of Object.entries({ status, statusText, url, redirected, type })) {
    Object.defineProperty(response, name, { value })
  }
  return response
}

/**
 * Gives `retryOn` a copy of a response. `peek` gets the start of the body, past `SMALL_BODY_BYTES` if there is that
 * much, and runs only if `retryOn` reads. When the body is too large or breaks, the usual rules decide.
 */
export async function askWithCopy(retryOn: RetryOn, parts: ResponseParts, peek: () => Promise<Uint8Array>) {
  let peeking: Promise<Uint8Array | undefined> | undefined
  let isAsking = true
  let isCut = false
  const pull = async (controller: ReadableStreamDefaultController<Uint8Array>) => {
    if (!isAsking) throw new TypeError('`retryOn` can read the body only until it has answered')
    peeking = peek().catch(() => undefined)
    const bytes = await peeking
    isCut = !bytes || bytes.length > SMALL_BODY_BYTES
    if (!bytes || isCut) throw new RangeError('The body broke, or is over the 64 KiB that `retryOn` may read')
    controller.enqueue(bytes)
    controller.close()
  }
  try {
    return await retryOn(withBody(parts, new ReadableStream({ pull }, { highWaterMark: 0 })))
  } catch (error) {
    if (!isCut) throw error
  } finally {
    isAsking = false
    // The body goes to its next reader only once we have let go of it.
    await peeking
  }
}
