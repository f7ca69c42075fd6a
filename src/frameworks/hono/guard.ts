import type { Context, MiddlewareHandler } from 'hono'
import { RetryError } from '../../failures/retry-error.ts'
import { Guard, type Guarding, withSnapshot } from '../../guard/guard.ts'
import type { GuardOptions } from '../../guard/options.ts'
import { checkCalled } from '../mounting.ts'
import { WebRequestScope } from '../web/request-scope.ts'
import { replaceResponse } from './response.ts'

const SCOPE = Symbol('stormless.scope')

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
  return withSnapshot<MiddlewareHandler>(core, (c: Context & { [SCOPE]?: WebRequestScope }, next) => {
    const isOutermost = !c[SCOPE]
    c[SCOPE] ??= new WebRequestScope(core.settings.clock, c.req.raw, c.env)
    const scope = c[SCOPE]
    const handled = scope.pass(core, next, async ({ status, headers, body }) => {
      c.res = c.body(body, status as 503, headers)
    })
    if (!isOutermost) return handled
    return handled.then(
      () => conclude(c, scope),
      (thrown) => {
        scope.respond(500)
        scope.finish()
        throw thrown
      },
    )
  })
}

function conclude(c: Context, scope: WebRequestScope): void {
  // Hono answers 500 to any error but its own.
  const status = c.res.status === 500 && c.error instanceof RetryError ? c.error.statusCode : c.res.status
  const response = scope.conclude(c.res, status)
  if (response !== c.res) replaceResponse(c, response)
}
