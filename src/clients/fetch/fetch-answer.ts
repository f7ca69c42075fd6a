import type { Clock } from '../../base/clock.ts'
import type { RetryOn } from '../../engine/options.ts'
import { askWithCopy, type HttpAnswer, SMALL_BODY_BYTES, withBody } from '../http/answer.ts'
import { IdleTimer } from '../http/body-timers.ts'
import { discardResponse } from './discard.ts'

export class FetchAnswer implements HttpAnswer {
  readonly status: number
  readonly response: Response

  constructor(response: Response) {
    this.status = response.status
    this.response = response
  }

  readonly header = (name: string): string | null => this.response.headers.get(name)

  get redirected(): boolean {
    return this.response.redirected
  }

  ask(retryOn: RetryOn) {
    return askWithCopy(retryOn, this.response, () => peek(this.response))
  }

  /** A fetched response's own headers cannot be changed. */
  setHeader(name: string, value: string): void {
    const headers = new Headers(this.response.headers)
    headers.set(name, value)
    Object.defineProperty(this.response, 'headers', { value: headers, configurable: true })
  }

  discard(): void {
    discardResponse(this.response)
  }
}

async function peek(response: Response): Promise<Uint8Array> {
  const chunks: Uint8Array<ArrayBuffer>[] = []
  const reader = response.clone().body?.getReader()
  for (let bytes = 0; reader && bytes <= SMALL_BODY_BYTES; ) {
    const { done, value } = await reader.read()
    if (done) break
    chunks.push(value)
    bytes += value.length
  }
  // It resolves only once the original has been read too.
  reader?.cancel().catch(() => {})
  return new Uint8Array(await new Blob(chunks).arrayBuffer())
}

/** The response, with a body that aborts its request when a read has waited for `idleMs`. */
export function withIdleLimit(response: Response, controller: AbortController, clock: Clock, idleMs: number): Response {
  const { body } = response
  if (!body?.getReader) return response
  let reader: ReadableStreamDefaultReader | undefined
  const source: UnderlyingDefaultSource = {
    async pull(stream) {
      const idle = new IdleTimer(clock, idleMs, (error) => {
        stream.error(error)
        controller.abort(error)
      })
      idle.restart()
      // Through `response`, since Node cancels the body of one that has been collected.
      reader ??= (response.body as ReadableStream).getReader()
      const { done, value } = await reader.read().finally(() => idle.stop())
      if (done) stream.close()
      else stream.enqueue(value)
    },
    cancel: (reason) => (reader ?? body).cancel(reason),
  }
  return withBody(response, new ReadableStream(source, { highWaterMark: 0 }))
}
