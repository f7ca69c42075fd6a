import { subscribe } from 'node:diagnostics_channel'
import type { FastifyReply, FastifyRequest } from 'fastify'
import { Guard, type Guarding, withSnapshot } from '../../guard/guard.ts'
import type { GuardOptions } from '../../guard/options.ts'
import { scopes } from '../../scope/context.ts'
import { checkCalled } from '../mounting.ts'
import { handlerReturned, scopeOf } from '../node/request-scope.ts'

type Hook = (request: FastifyRequest, reply: FastifyReply, done: () => void) => void

/**
 * An `onRequest` hook that makes a service a safe link in a chain: it passes deadlines on, keeps retries to one layer,
 * and can limit concurrency.
 *
 * @example
 * app.addHook('onRequest', guard({ deadlineMs: 2_000, concurrency: 20 }))
 * app.get('/report', { onRequest: guard({ minMs: 50 }) }, report)
 */
export function guard(options?: GuardOptions): Guarding<Hook> {
  if (options && 'addHook' in options) throw notAPlugin()
  checkCalled('guard', options)
  return guardHook(new Guard(options))
}

export function guardHook(core: Guard): Guarding<Hook> {
  if (core.queue.limit < Infinity) followHandlers()
  return withSnapshot<Hook>(core, (request, reply, done) => {
    if (!request.raw) throw notAPlugin()
    const scope = scopeOf(core, request.raw, reply.raw)
    if (!scope) return done()
    core.enter(scope, {
      admit: () => scopes.run(scope, done),
      refuse: ({ status, headers, body }) => reply.code(status).headers(headers).send(body),
    })
  })
}

let following = false

/** Once the client has left, Fastify sends nothing for a handler that returns nothing, and runs no hook either. */
function followHandlers(): void {
  if (following) return
  following = true
  subscribe('tracing:fastify.request.handler:asyncEnd', (message) =>
    handlerReturned((message as { request: FastifyRequest }).request.raw),
  )
}

const notAPlugin = () => new TypeError("The guard is a hook, not a plugin. Use app.addHook('onRequest', guard())")
