import type { Context, Env, HonoRequest, MiddlewareHandler } from 'hono'
import { IDEMPOTENCY_KEY } from '../../http/headers.ts'
import { collect } from '../../idempotency/collect.ts'
import { type IdempotencyOptions, KeyChecker } from '../../idempotency/key-checker.ts'
import { KeyedRequest } from '../../idempotency/keyed-request.ts'
import type { KeyHandle } from '../../idempotency/machine.ts'
import type { ReplyHeaders } from '../../idempotency/record.ts'
import { mayHaveBody, type WholeResponse } from '../../idempotency/reply.ts'
import { checkCalled } from '../mounting.ts'

declare module 'hono' {
  interface ContextVariableMap {
    /** Set while the request runs under an idempotency key. */
    idempotency: KeyHandle | undefined
  }
}

/**
 * Runs a write once for each `Idempotency-Key`, and replays its response to retries.
 *
 * @example
 * app.post('/charges', auth, idempotency({ store, scope: (c) => c.get('user').id }), charge)
 */
// biome-ignore lint/suspicious/noExplicitAny: Hono's own default, which lets `scope` read any variable.
export function idempotency<E extends Env = any>(options: IdempotencyOptions<Context<E>>): MiddlewareHandler<E> {
  checkCalled('idempotency', options)
  const checker = new KeyChecker(options)

  return async (context, next) => {
    const c = context as unknown as Context
    const { method, url } = c.req
    const keyHeader = c.req.header(IDEMPOTENCY_KEY)
    if (c.get('idempotency') || !checker.appliesTo(method, keyHeader)) return next()

    const entered = await checker.enter(context, {
      method,
      url: url.slice(url.indexOf('/', 'https://'.length)),
      keyHeader,
      contentType: c.req.header('content-type'),
      acceptEncoding: c.req.header('accept-encoding'),
      readBody: (maxBytes) => readBody(c.req, maxBytes),
    })
    const headersBefore = fromHeaders(c.res.headers)
    let response: Response
    if (entered instanceof KeyedRequest) {
      c.set('idempotency', entered.handle)
      response = await run(c, next, entered, headersBefore)
    } else {
      response = toResponse(entered, headersBefore)
    }
    // Cleared first, or Hono would copy the old response's headers onto the new one.
    c.res = undefined
    c.res = response
  }
}

async function run(c: Context, next: () => Promise<void>, exchange: KeyedRequest, before: ReplyHeaders) {
  try {
    await exchange.run.within(next)
    if (!c.finalized) throw new Error('The handler returned no response')
    const { status, headers, body } = c.res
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

async function readBody(request: HonoRequest, maxBytes: number): Promise<Uint8Array | undefined> {
  if (Number(request.header('content-length')) > maxBytes) return undefined
  const { raw } = request
  // Hono remembers a body that it has read. Otherwise a copy is read, which leaves `raw` usable.
  const body = raw.bodyUsed
    ? new Uint8Array(await request.arrayBuffer())
    : (await collect(raw.clone().body, maxBytes)).whole
  return body && body.length <= maxBytes ? body : undefined
}

function fromHeaders(headers: Headers): ReplyHeaders {
  const cookies = headers.getSetCookie()
  return { ...Object.fromEntries(headers), ...(cookies.length > 0 && { 'set-cookie': cookies }) }
}

function toResponse({ status, headers, body }: WholeResponse, before: ReplyHeaders): Response {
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
