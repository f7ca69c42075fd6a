import { currentRequest } from '../../guard/current.ts'
import { Guard, type Guarding, withSnapshot } from '../../guard/guard.ts'
import type { GuardOptions } from '../../guard/options.ts'
import type { ProblemResponse } from '../../http/problem.ts'
import { checkCalled } from '../mounting.ts'
import { statusOfUncaught } from '../uncaught.ts'
import { digestOf, type HandlerWrapper, toWrapper, type WebResult } from './handler.ts'
import { WebRequestScope } from './request-scope.ts'

/**
 * Makes a service a safe link in a chain: it passes deadlines on, keeps retries to one layer, and can limit
 * concurrency. For any function from `Request` to `Response`: Next.js route handlers, Bun, Deno and Workers.
 *
 * @example
 * export const GET = guard({ deadlineMs: 2_000 })(async (request) => Response.json(await listOrders(request)))
 */
export function guard(options?: GuardOptions): Guarding<HandlerWrapper> {
  checkCalled('guard', options)
  const core = new Guard(options)
  const wrapper = toWrapper('guard', (request, handle, env) => {
    const outer = currentRequest()
    if (outer instanceof WebRequestScope && outer.request === request && !outer.closed) {
      return outer.pass(core, handle, refuse)
    }
    const scope = new WebRequestScope(core.settings.clock, request, env)
    return scope.pass(core, handle, refuse).then(
      (response) => end(scope, response),
      (thrown) => answerError(scope, thrown),
    )
  })
  return withSnapshot(core, wrapper)
}

const refuse = async ({ status, headers, body }: ProblemResponse) => new Response(body, { status, headers })

function end(scope: WebRequestScope, response: WebResult): WebResult {
  if (response?.headers) return scope.conclude(response)
  scope.finish()
  return response
}

/** The server's own 500 would not say whether the request may be repeated. */
function answerError(scope: WebRequestScope, thrown: unknown): Response {
  if (thrown instanceof Response) return scope.conclude(thrown)
  if (digestOf(thrown) === undefined) return scope.conclude(new Response(null, { status: statusOfUncaught(thrown) }))
  scope.finish()
  throw thrown
}
