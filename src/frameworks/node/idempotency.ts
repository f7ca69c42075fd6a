import type { IncomingMessage, ServerResponse } from 'node:http'
import { type IdempotencyOptions, KeyChecker } from '../../idempotency/key-checker.ts'
import { KeyedRequest } from '../../idempotency/keyed-request.ts'
import type { KeyHandle } from '../../idempotency/machine.ts'
import { checkCalled } from '../mounting.ts'
import { makeCheapToExtend } from './express.ts'
import { isOver } from './idempotency-disconnect.ts'
import { factsOf, keyHeaderOf } from './idempotency-request.ts'
import { holdResponse, sendReply, toReplyHeaders } from './idempotency-response.ts'

declare module 'http' {
  interface IncomingMessage {
    /** Set while the request runs under an idempotency key. */
    idempotency?: KeyHandle
  }
}

declare global {
  namespace Express {
    // Where Express's types, and an application's additions to them, merge. Declared so that neither is needed.
    interface Request {}
  }
}

/**
 * Runs a write once for each `Idempotency-Key`, and replays its response to retries. For node:http and Express.
 *
 * @example
 * app.post('/charges', auth, idempotency({ store: postgresStore(pool), scope: (req) => req.user.id }), charge)
 */
export function idempotency<Request extends IncomingMessage = IncomingMessage & Express.Request>(
  options: IdempotencyOptions<Request>,
) {
  checkCalled('idempotency', options)
  const checker = new KeyChecker(options)

  async function keyed(req: Request, res: ServerResponse, next: () => unknown) {
    makeCheapToExtend(req, res)
    const { originalUrl = req.url as string, body } = req as { originalUrl?: string; body?: unknown }
    const entered = await checker.enter(req, factsOf(req, originalUrl, body))
    if (!(entered instanceof KeyedRequest)) return res.headersSent || sendReply(res, entered)
    if (isOver(res)) return entered.run.cancel()

    req.idempotency = entered.handle
    const fail = holdResponse(res, entered, toReplyHeaders(res.getHeaders()))
    try {
      return await entered.run.within(next)
    } catch (error) {
      return fail(error) || checker.settings.onError(error)
    }
  }

  // Errors are answered here. Given to `next`, they would run the handler of a plain node:http server unprotected.
  return (req: Request, res: ServerResponse, next: () => unknown): unknown => {
    // The handler's promise is handed on, for a guard around this to catch.
    if (req.idempotency || !checker.appliesTo(req.method as string, keyHeaderOf(req))) return next()
    return void keyed(req, res, next).catch((error) => res.destroy(error))
  }
}
