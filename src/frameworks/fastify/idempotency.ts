import { subscribe } from 'node:diagnostics_channel'
import type { FastifyReply, FastifyRequest } from 'fastify'
import { IDEMPOTENT_REPLAYED } from '../../http/headers.ts'
import { type IdempotencyOptions, KeyChecker } from '../../idempotency/key-checker.ts'
import { KeyedRequest } from '../../idempotency/keyed-request.ts'
import type { KeyHandle } from '../../idempotency/machine.ts'
import { checkCalled } from '../mounting.ts'
import { isOver } from '../node/idempotency-disconnect.ts'
import { factsOf, keyHeaderOf } from '../node/idempotency-request.ts'
import { holdResponse, sendReply, toReplyHeaders } from '../node/idempotency-response.ts'

declare module 'fastify' {
  interface FastifyRequest {
    /** Set while the request runs under an idempotency key. */
    idempotency?: KeyHandle
  }
}

/**
 * A `preHandler` hook that runs a write once for each `Idempotency-Key`, and replays its response to retries.
 *
 * @example
 * app.post('/charges', { preHandler: [auth, idempotency({ store, scope: (request) => request.user.id })] }, charge)
 */
export function idempotency(options: IdempotencyOptions<FastifyRequest>) {
  checkCalled('idempotency', options)
  const checker = new KeyChecker(options)

  async function keyed(request: FastifyRequest, reply: FastifyReply, done: () => void) {
    const entered = await checker.enter(request, factsOf(request.raw, request.originalUrl, request.body))
    const headersBefore = toReplyHeaders(reply.getHeaders())
    if (entered instanceof KeyedRequest) {
      if (reply.sent || isOver(reply.raw)) return entered.run.cancel()
      request.idempotency = entered.handle
      holdResponse(reply.raw, entered, headersBefore)
      expectAnswer(reply)
      entered.run.within(done)
    } else if (reply.sent) {
      return
    } else if (entered.headers[IDEMPOTENT_REPLAYED]) {
      // These bytes have been through the onSend hooks already.
      sendReply(reply.hijack().raw, { ...entered, headers: { ...headersBefore, ...entered.headers } })
    } else {
      reply.code(entered.status).headers(entered.headers).send(entered.body)
    }
  }

  return (request: FastifyRequest, reply: FastifyReply, done: () => void): void => {
    if (request.idempotency || !checker.appliesTo(request.method, keyHeaderOf(request.raw))) done()
    else keyed(request, reply, done).catch((error) => reply.raw.destroy(error))
  }
}

const UNANSWERED = Symbol('stormless.unanswered')
type Watched = FastifyReply & { [UNANSWERED]?: boolean }
let subscribed = false

/** Once the client has left, Fastify sends nothing for a handler that returns nothing. Its key needs that answer. */
function expectAnswer(reply: Watched): void {
  const { send } = reply
  function noteAndSend(payload?: unknown) {
    reply[UNANSWERED] = false
    return send.call(reply, payload)
  }
  reply[UNANSWERED] = true
  reply.send = noteAndSend

  if (!subscribed) subscribe('tracing:fastify.request.handler:asyncEnd', answerIfSkipped)
  subscribed = true
}

function answerIfSkipped(message: unknown): void {
  const { reply } = message as { reply: Watched }
  if (reply[UNANSWERED] && !reply.raw.headersSent) reply.send()
}
