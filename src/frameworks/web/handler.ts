/** Bun's handlers return nothing once they have upgraded a request to a WebSocket. */
export type WebResult = Response | undefined

/** Wraps a handler. Its other arguments, such as Next.js's `params` or a Worker's `env`, are passed on. */
export type HandlerWrapper<Base extends Request = Request> = <
  Req extends Base,
  Rest extends unknown[],
  Result extends WebResult = Response,
>(
  handler: (request: Req, ...rest: Rest) => Result | Promise<Result>,
) => (request: Req, ...rest: Rest) => Promise<Result | Response>

type AnyHandler<Req> = (request: Req, ...rest: unknown[]) => WebResult | Promise<WebResult>

/** Makes a wrapper of `around`, which calls `handle` to run the handler. */
export function toWrapper<Req extends Request>(
  factory: string,
  around: (request: Req, handle: () => Promise<WebResult>, env: unknown) => Promise<WebResult>,
): HandlerWrapper<Req> {
  function wrap(handler: AnyHandler<Req>): AnyHandler<Req> {
    if (typeof handler !== 'function') {
      throw new TypeError(`\`${factory}\` wraps a function from Request to Response: ${factory}(options)(handler)`)
    }
    return function (this: unknown, request, ...rest) {
      const result = around(request, async () => handler.call(this, request, ...rest), rest[0])
      // Workers would otherwise stop the handler when its client leaves, between two writes or before its record.
      const context = rest[1] as { waitUntil?(work: Promise<unknown>): void } | undefined
      context?.waitUntil?.(result.catch(() => {}))
      return result
    }
  }
  return wrap as HandlerWrapper<Req>
}

/** Next.js marks what it throws to steer a request, as from `redirect()` or during a build, with a digest. */
export const digestOf = (thrown: unknown): string | undefined => {
  const digest = (thrown as { digest?: unknown } | undefined)?.digest
  return typeof digest === 'string' ? digest : undefined
}

/** The answer that a handler meant by throwing: a `Response`, or Next.js's `redirect()`, `notFound()` and the like. */
export function answerThrown(thrown: unknown): Response {
  if (thrown instanceof Response) return thrown
  const digest = digestOf(thrown) ?? ''
  const [, location, code] = /^NEXT_REDIRECT;\w+;(.*);(3\d\d);$/s.exec(digest) ?? []
  if (location) return new Response(null, { status: Number(code), headers: { location } })
  const [, status] = /^NEXT_HTTP_ERROR_FALLBACK;(4\d\d)$/.exec(digest) ?? []
  if (status) return new Response(null, { status: Number(status) })
  throw thrown
}
