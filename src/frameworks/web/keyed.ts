// Idempotency keys in terms of the standard Request and Response.
import { IDEMPOTENCY_KEY } from '../../http/headers.ts'
import { collect } from '../../idempotency/collect.ts'
import type { RequestFacts } from '../../idempotency/key-checker.ts'
import type { KeyedRequest } from '../../idempotency/keyed-request.ts'
import type { ReplyHeaders } from '../../idempotency/record.ts'
import { mayHaveBody, type WholeResponse } from '../../idempotency/reply.ts'

export const keyHeaderIn = ({ headers }: Request) => headers.get(IDEMPOTENCY_KEY) ?? undefined

/** `readUsedBody` is for a body that something else has read already. */
export function factsIn(request: Request, readUsedBody: () => Promise<ArrayBuffer>): RequestFacts {
  const { method, url, headers } = request
  return {
    method,
    url: url.slice(url.indexOf('/', 'https://'.length)),
    keyHeader: keyHeaderIn(request),
    contentType: headers.get('content-type') ?? undefined,
    acceptEncoding: headers.get('accept-encoding') ?? undefined,
    async readBody(maxBytes) {
      if (Number(headers.get('content-length')) > maxBytes) return undefined
      // A copy is read, which leaves the request usable.
      const body = request.bodyUsed
        ? new Uint8Array(await readUsedBody())
        : (await collect(request.clone().body, maxBytes)).whole
      return body && body.length <= maxBytes ? body : undefined
    },
  }
}

/** Runs the handler, records its response, and gives the one to send. `before` holds earlier middleware's headers. */
export async function runKeyed(
  exchange: KeyedRequest,
  handle: () => Promise<Response | undefined>,
  before?: ReplyHeaders,
): Promise<Response> {
  try {
    const response = await exchange.run.within(handle)
    if (!response) throw new Error('The handler returned no response')
    const { status, headers, body } = response
    const collected = await collect(body, exchange.maxResponseBytes)
    if (collected.whole) {
      const own = { status, headers: fromHeaders(headers), body: collected.whole }
      return toResponse(await exchange.finish(own, before), before)
    }
    const instead = exchange.overflow(status)
    if (!instead) return new Response(toStream(collected.stream), { status, headers })
    collected.stream.return?.().catch(() => {})
    return toResponse(await instead, before)
  } catch (error) {
    return toResponse(await exchange.fail(error), before)
  }
}

export function fromHeaders(headers: Headers): ReplyHeaders {
  const cookies = headers.getSetCookie()
  return { ...Object.fromEntries(headers), ...(cookies.length > 0 && { 'set-cookie': cookies }) }
}

export function toResponse({ status, headers, body }: WholeResponse, before?: ReplyHeaders): Response {
  const merged = new Headers()
  for (const [name, values] of Object.entries({ ...before, ...headers })) {
    for (const value of [values].flat()) merged.append(name, value)
  }
  return new Response(mayHaveBody(status) ? (body as Uint8Array<ArrayBuffer>) : null, { status, headers: merged })
}

function toStream(chunks: AsyncIterator<Uint8Array>): ReadableStream<Uint8Array> {
  return new ReadableStream({
    async pull(controller) {
      const next = await chunks.next()
      if (next.done) controller.close()
      else controller.enqueue(next.value)
    },
    cancel: async () => void (await chunks.return?.()),
  })
}
