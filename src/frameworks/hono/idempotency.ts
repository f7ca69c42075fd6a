import type { Context, Env, MiddlewareHandler } from 'hono'
import { type IdempotencyOptions, KeyChecker } from '../../idempotency/key-checker.ts'
import { KeyedRequest } from '../../idempotency/keyed-request.ts'
import type { KeyHandle } from '../../idempotency/machine.ts'
import { checkCalled } from '../mounting.ts'
import { factsIn, fromHeaders, keyHeaderIn, runKeyed, toResponse } from '../web/keyed.ts'
import { replaceResponse } from './response.ts'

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
    if (c.get('idempotency') || !checker.appliesTo(c.req.method, keyHeaderIn(c.req.raw))) return next()

    // Hono remembers a body that it has read.
    const facts = factsIn(c.req.raw, () => c.req.arrayBuffer())
    const entered = await checker.enter(context, facts)
    const headersBefore = fromHeaders(c.res.headers)
    if (!(entered instanceof KeyedRequest)) return replaceResponse(c, toResponse(entered, headersBefore))
    c.set('idempotency', entered.handle)
    const handle = () => next().then(() => (c.finalized ? c.res : undefined))
    replaceResponse(c, await runKeyed(entered, handle, headersBefore))
  }
}
