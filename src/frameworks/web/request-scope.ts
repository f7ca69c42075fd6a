import type { IncomingMessage } from 'node:http'
import type { Clock } from '../../base/clock.ts'
import type { Guard } from '../../guard/guard.ts'
import { RequestScope } from '../../guard/request-scope.ts'
import type { ProblemResponse } from '../../http/problem.ts'
import { scopes } from '../../scope/context.ts'
import { requestHeaders } from '../node/headers.ts'

// nginx's status for a request whose client left. No one receives it, but logs do.
const CALLER_LEFT: ProblemResponse = { status: 499, headers: {}, body: '' }

/** @hono/node-server hands on the node:http request. On Workers, `env.incoming` could be any binding of the user's. */
function nodeRequestIn(env: unknown): IncomingMessage | undefined {
  const incoming = (env as { incoming?: IncomingMessage } | undefined)?.incoming
  return Array.isArray(incoming?.rawHeaders) ? incoming : undefined
}

/** Follows a standard `Request`. `env` is what its server passed beside it. */
export class WebRequestScope extends RequestScope {
  readonly request: Request
  readonly #incoming: IncomingMessage | undefined

  constructor(clock: Clock, request: Request, env: unknown) {
    // On Node, reading `request.headers` would first copy every header, at more than the cost of the whole guard.
    const incoming = nodeRequestIn(env)
    super(clock, request.method, incoming ? requestHeaders(incoming) : (name) => request.headers.get(name))
    this.request = request
    this.#incoming = incoming
  }

  /** Runs `handle` once the guard admits this request, or else `refuse`. Neither may throw, though they may reject. */
  pass<T>(guard: Guard, handle: () => Promise<T>, refuse: (answer: ProblemResponse) => Promise<T>): Promise<T> {
    let decided = false
    let refusal: ProblemResponse | undefined
    let wake: (() => void) | undefined
    function decide(answer?: ProblemResponse) {
      decided = true
      refusal = answer
      wake?.()
    }
    guard.enter(this, { admit: decide, refuse: decide, drop: () => decide(CALLER_LEFT) })
    const proceed = () => (refusal ? refuse(refusal) : scopes.run(this, handle))
    // Most requests are decided at once, and need no promise of their own.
    return decided ? proceed() : new Promise<void>((resolve) => (wake = resolve)).then(proceed)
  }

  /** Ends the request. Returns `response`, or an amended copy, since its own headers may be read-only. */
  conclude(response: Response, status = response.status): Response {
    const amended = this.respond(status, (name) => response.headers.get(name))
    this.finish()
    const added = Object.entries(amended?.headers ?? {})
    // Left alone where possible: a copy of a WebSocket's handshake would not be one.
    if (!amended || (amended.status === response.status && added.length === 0)) return response
    const headers = new Headers(response.headers)
    for (const [name, value] of added) headers.set(name, value)
    return new Response(response.body, { status: amended.status, headers })
  }

  override get path(): string {
    return this.#incoming?.url ?? new URL(this.request.url).pathname
  }

  override get isDeserted(): boolean {
    return this.gone || (this.#incoming ? !!this.#incoming.socket?.destroyed : this.request.signal.aborted)
  }

  protected override watchCaller(): void {
    const { signal } = this.request
    // On Node the signal is made on first use, and misses a disconnect from before that.
    if (signal.aborted || this.#incoming?.socket?.destroyed) this.disconnect()
    else signal.addEventListener('abort', () => this.disconnect())
  }
}
