import type { FastifyReply, FastifyRequest } from 'fastify'
import { scopes } from '../../core/context.ts'
import { Guard, type Guarding, withSnapshot } from '../../guard/guard.ts'
import type { GuardOptions } from '../../guard/options.ts'
import { visitOf } from '../node/guard-visit.ts'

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
  const core = new Guard(options)
  return withSnapshot<Hook>(core, (request, reply, done) => {
    if (!request.raw) throw notAPlugin()
    const visit = visitOf(core, request.raw, reply.raw)
    core.enter(visit, {
      admit: () => scopes.run(visit, done),
      refuse: ({ status, headers, body }) => reply.code(status).headers(headers).send(body),
    })
  })
}

const notAPlugin = () => new TypeError("The guard is a hook, not a plugin. Use app.addHook('onRequest', guard())")
