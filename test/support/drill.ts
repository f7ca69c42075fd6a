import { createServer } from 'node:http'
import { serve } from './http.ts'
import { onFreePort } from './programs.ts'

/** Starts a service that answers 200 if `call` resolves and `failure` if it rejects. Gives its URL. */
export async function startService(call, { failure = 503, middleware = (_req, _res, next) => next() } = {}) {
  const handle = (request, response) =>
    middleware(request, response, () =>
      Promise.resolve(call(request)).then(
        () => response.end('ok'),
        () => response.writeHead(failure).end(),
      ),
    )
  const { url } = await serve(handle, (handler) => createServer({ keepAliveTimeout: 0 }, handler))
  return `${url}/`
}

/** Reads the whole response, and rejects unless it is a success. */
export async function expectOk(pending: Promise<Response>): Promise<void> {
  const response = await pending
  await response.arrayBuffer()
  if (!response.ok) throw new Error(`status ${response.status}`)
}

/** `build` is given the dependency's URL and gives the entry's. `run` is given that and the dependency's port. */
export const withStack = (build, run) => onFreePort(async (port) => run(await build(`http://127.0.0.1:${port}/`), port))
