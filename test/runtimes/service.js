// A service on `stormless/web`, which runs unchanged on Workers, Bun and Deno.
import { createFetch, policy, timeLeft } from 'stormless'
import { memoryStore } from 'stormless/stores'
import { guard, idempotency } from 'stormless/web'

const call = createFetch({ attempts: 3, backoff: () => 30, deadlineMs: 60_000 })
const oneAtATime = createFetch({ concurrency: 1, deadlineMs: 60_000 })
const brief = policy({ deadlineMs: 60, breaker: false })
const keyed = idempotency({ store: memoryStore(), scope: 'single-tenant', storeTimeoutMs: 30_000 })

/** Sends the request on to the URL in `?to`. */
async function forward(request, send = call) {
  const { method, url } = request
  const body = method === 'POST' ? await request.text() : undefined
  const response = await send(new URL(url).searchParams.get('to'), { method, body })
  return new Response(await response.text(), { status: response.status })
}

const routes = {
  '/time': () => Response.json(timeLeft()),
  '/hang': () => brief.retry(() => new Promise(() => {})),
  '/forward': forward,
  '/single': guard({ concurrency: 1 })(forward),
  '/limited': (request) => forward(request, oneAtATime),
  '/keyed': keyed(forward),
}

export default { fetch: guard()((request) => routes[new URL(request.url).pathname](request)) }
