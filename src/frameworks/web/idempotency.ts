import { type IdempotencyOptions, KeyChecker } from '../../idempotency/key-checker.ts'
import { KeyedRequest } from '../../idempotency/keyed-request.ts'
import type { KeyHandle } from '../../idempotency/machine.ts'
import { checkCalled } from '../mounting.ts'
import { answerThrown, type HandlerWrapper, toWrapper } from './handler.ts'
import { factsIn, keyHeaderIn, runKeyed, toResponse } from './keyed.ts'

declare global {
  interface Request {
    /** Set while the request runs under an idempotency key. */
    idempotency?: KeyHandle
  }
}

/**
 * Runs a write once for each `Idempotency-Key`, and replays its response to retries. For any function from `Request`
 * to `Response`.
 *
 * @example
 * export const POST = guard()(authenticated(idempotency({ store, scope: (request) => userOf(request).id })(charge)))
 */
export function idempotency<Req extends Request = Request>(options: IdempotencyOptions<Req>): HandlerWrapper<Req> {
  checkCalled('idempotency', options)
  const checker = new KeyChecker(options)

  return toWrapper<Req>('idempotency', async (request, handle) => {
    if (request.idempotency || !checker.appliesTo(request.method, keyHeaderIn(request))) return handle()
    const entered = await checker.enter(request, factsIn(request, bodyIsGone))
    if (!(entered instanceof KeyedRequest)) return toResponse(entered)
    request.idempotency = entered.handle
    const response = await runKeyed(entered, () => handle().catch(answerThrown))
    // Or the same Request, passed in again, would run unchecked.
    request.idempotency = undefined
    return response
  })
}

function bodyIsGone(): never {
  throw new Error('The request body was read before idempotency() could see it. Read request.clone() there instead.')
}
