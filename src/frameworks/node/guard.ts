import type { IncomingMessage, ServerResponse } from 'node:http'
import { Guard, type Guarding, withSnapshot } from '../../guard/guard.ts'
import type { GuardOptions } from '../../guard/options.ts'
import { scopes } from '../../scope/context.ts'
import { checkCalled } from '../mounting.ts'
import { statusOfUncaught } from '../uncaught.ts'
import { setHeaders } from './headers.ts'
import { scopeOf } from './request-scope.ts'

type Middleware = (req: IncomingMessage, res: ServerResponse, next: () => unknown) => void

/**
 * Makes a service a safe link in a chain: it passes deadlines on, keeps retries to one layer, and can limit
 * concurrency. For node:http and Express.
 *
 * @example
 * app.use(guard({ deadlineMs: 2_000, concurrency: 20 }))
 * app.get('/report', guard({ minMs: 50 }), report)
 *
 * @example
 * const guarded = guard()
 * createServer((req, res) => guarded(req, res, () => handle(req, res)))
 */
export function guard(options?: GuardOptions): Guarding<Middleware> {
  checkCalled('guard', options)
  return guardMiddleware(new Guard(options))
}

export function guardMiddleware(core: Guard): Guarding<Middleware> {
  return withSnapshot<Middleware>(core, (req, res, next) => {
    const scope = scopeOf(core, req, res)
    if (!scope) return void next()
    core.enter(scope, {
      admit() {
        // Express catches its handlers' errors. Plain node:http has no one to.
        try {
          const result = scopes.run(scope, next)
          if (result instanceof Promise) result.catch((error) => answerError(res, error))
        } catch (error) {
          answerError(res, error)
        }
      },
      refuse({ status, headers, body }) {
        res.statusCode = status
        setHeaders(res, headers)
        res.end(body)
      },
    })
  })
}

function answerError(res: ServerResponse, error: unknown): void {
  const status = statusOfUncaught(error)
  if (res.writableEnded) return
  if (res.headersSent) return void res.destroy()
  res.writeHead(status, { 'content-length': 0 }).end()
}
