import type { IncomingMessage } from 'node:http'
import type { Context, MiddlewareHandler, Next } from 'hono'
import type { Clock } from '../../base/clock.ts'
import { RetryError } from '../../failures/retry-error.ts'
import type { Entrant } from '../../guard/admission.ts'
import { Guard, type Guarding, withSnapshot } from '../../guard/guard.ts'
import type { GuardOptions } from '../../guard/options.ts'
import { RequestScope } from '../../guard/request-scope.ts'
import type { ProblemResponse } from '../../http/problem.ts'
import { scopes } from '../../scope/context.ts'
import { checkCalled } from '../mounting.ts'
import { requestHeaders } from '../node/headers.ts'

const SCOPE = Symbol('stormless.scope')
// nginx's status for a request whose client left. No one receives it, but logs do.
const CALLER_LEFT = 499

class HonoRequestScope extends RequestScope {
  readonly #c: Context

  constructor(clock: Clock, c: Context) {
    // On Node, reading through `c.req` would first copy every header, at more than the cost of the whole guard.
    const incoming: IncomingMessage | undefined = c.env?.incoming
    super(clock, c.req.method, incoming?.headers ? requestHeaders(incoming) : (name) => c.req.header(name))
    this.#c = c
  }

  readonly conclude = (): void => {
    const c = this.#c
    // Hono answers 500 to any error but its own.
    const status = c.res.status === 500 && c.error instanceof RetryError ? c.error.statusCode : c.res.status
    const amended = this.respond(status, (name) => c.res.headers.get(name))
    if (amended) {
      if (amended.status !== c.res.status)
        c.res = new Response(c.res.body, { status: amended.status, headers: c.res.headers })
      for (const [name, value] of Object.entries(amended.headers)) c.header(name, value)
    }
    this.finish()
  }

  readonly abandon = (thrown: unknown): never => {
    this.respond(500)
    this.finish()
    throw thrown
  }

  override get path(): string {
    return this.#c.req.path
  }

  override get isDeserted(): boolean {
    return this.gone || !!this.#c.env?.incoming?.socket?.destroyed
  }

  protected override watchCaller(): void {
    const { signal } = this.#c.req.raw
    // On Node the signal is made on first use, and misses a disconnect from before that.
    if (signal.aborted || this.#c.env?.incoming?.socket?.destroyed) this.disconnect()
    else signal.addEventListener('abort', () => this.disconnect())
  }
}

/** Turns the guard's decision into the promise that Hono waits for, and makes no extra one unless it has to queue. */
class HonoEntrant implements Entrant {
  readonly #c: Context
  readonly #next: Next
  readonly #scope: RequestScope
  #result: Promise<void> | undefined
  #resolve: ((result: Promise<void>) => void) | undefined

  constructor(c: Context, next: Next, scope: RequestScope) {
    this.#c = c
    this.#next = next
    this.#scope = scope
  }

  get result(): Promise<void> {
    return this.#result ?? new Promise((resolve) => (this.#resolve = resolve))
  }

  admit(): void {
    this.#settle(scopes.run(this.#scope, this.#next))
  }

  refuse({ status, headers, body }: ProblemResponse): void {
    this.#c.res = this.#c.body(body, status as 503, headers)
    this.#settle(Promise.resolve())
  }

  drop(): void {
    this.refuse({ status: CALLER_LEFT, headers: {}, body: '' })
  }

  #settle(result: Promise<void>): void {
    this.#result = result
    this.#resolve?.(result)
  }
}

/**
 * Makes a service a safe link in a chain: it passes deadlines on, keeps retries to one layer, and can limit
 * concurrency.
 *
 * @example
 * app.use(guard({ deadlineMs: 2_000, concurrency: 20 }))
 * app.get('/report', guard({ minMs: 50 }), report)
 */
export function guard(options?: GuardOptions): Guarding<MiddlewareHandler> {
  checkCalled('guard', options)
  const core = new Guard(options)
  return withSnapshot<MiddlewareHandler>(core, (c: Context & { [SCOPE]?: HonoRequestScope }, next) => {
    const isOutermost = !c[SCOPE]
    c[SCOPE] ??= new HonoRequestScope(core.settings.clock, c)
    const scope = c[SCOPE]
    const entrant = new HonoEntrant(c, next, scope)
    core.enter(scope, entrant)
    return isOutermost ? entrant.result.then(scope.conclude, scope.abandon) : entrant.result
  })
}
