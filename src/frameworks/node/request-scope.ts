import type { IncomingMessage, ServerResponse } from 'node:http'
import type { Clock } from '../../base/clock.ts'
import type { Guard } from '../../guard/guard.ts'
import { RequestScope } from '../../guard/request-scope.ts'
import { scopes } from '../../scope/context.ts'
import { makeCheapToExtend } from './express.ts'
import { requestHeaders, setHeaders } from './headers.ts'

type AnyFunction = (...args: unknown[]) => unknown

const SCOPE = Symbol('stormless.scope')

type GuardedMessage = IncomingMessage & { [SCOPE]?: RequestScope; upgrade?: boolean }

/** V8 takes a function written straight into a property to be long-lived, and its request would live as long. */
function replace(object: object, name: string, method: AnyFunction): void {
  const methods = object as Record<string, AnyFunction>
  methods[name] = method
}

/** Follows a request and response of node:http, which Express and Fastify both build on. */
class NodeRequestScope extends RequestScope {
  readonly #req: IncomingMessage
  readonly #res: ServerResponse

  constructor(clock: Clock, req: IncomingMessage, res: ServerResponse) {
    super(clock, req.method as string, requestHeaders(req))
    this.#req = req
    this.#res = res

    // A request's events come from its socket, whose async context is not the handler's.
    const emit = req.emit as AnyFunction
    replace(req, 'emit', (...args) => scopes.run(this, Reflect.apply, emit, req, args))

    const writeHead = res.writeHead as AnyFunction
    replace(res, 'writeHead', (...args) => writeHead.apply(res, this.#amendHead(args)))
    this.#finishOn('end')
  }

  override get path(): string | undefined {
    return this.#req.url
  }

  override get isDeserted(): boolean {
    return this.gone || !!this.#req.socket?.destroyed
  }

  protected override watchCaller(): void {
    const req = this.#req
    const res = this.#res
    for (const name of ['write', 'flushHeaders', 'destroy']) this.#finishOn(name)
    const onClose = () => {
      this.disconnect()
      if (res.writableEnded) return
      // It waits for a body that will never come, or it failed halfway and its framework cut the connection.
      if (!req.complete || res.headersSent) this.expectSilence()
      // A stream piped into a closed response never ends it.
      res.once('pipe', () => this.finish()).once('unpipe', () => this.expectSilence())
    }
    if (req.socket.destroyed) onClose()
    else res.on('close', onClose)
  }

  /** No event tells when a handler answers a caller who has left, so the response's methods have to. */
  #finishOn(name: string): void {
    const res = this.#res as unknown as Record<string, AnyFunction>
    const method = res[name] as AnyFunction
    replace(res, name, (...args) => {
      const result = method.apply(res, args)
      this.finish()
      return result
    })
  }

  #amendHead(args: unknown[]): unknown[] {
    const res = this.#res
    const status = Number(args[0])
    if (!this.mayAmend(status)) {
      this.respond(status)
      return args
    }
    const reason = typeof args[1] === 'string' ? [args[1]] : []
    setHeaders(res, args[2] ?? args[1 + reason.length])
    const amended = this.respond(status, (name) => res.getHeader(name)?.toString())
    setHeaders(res, amended?.headers)
    if (!amended || amended.status === status) return [status, ...reason]
    if (this.#req.httpVersionMajor === 1) res.statusMessage = ''
    return [amended.status]
  }
}

/** For a framework that knows when a handler has returned. If its caller has left, no answer is coming. */
export function handlerReturned(req: GuardedMessage): void {
  if (req[SCOPE]?.gone) req[SCOPE].finish()
}

/**
 * The request's one scope, made ready for this guard. A WebSocket has none: libraries route its handshake with a
 * stand-in response that they never end, so its slot and its deadline would stay.
 */
export function scopeOf(guard: Guard, req: GuardedMessage, res: ServerResponse): RequestScope | undefined {
  if (req.upgrade) return
  let scope = req[SCOPE]
  if (!scope) {
    makeCheapToExtend(req, res)
    scope = req[SCOPE] = new NodeRequestScope(guard.settings.clock, req, res)
  }
  if (guard.queue.limit < Infinity) scope.watch()
  return scope
}
