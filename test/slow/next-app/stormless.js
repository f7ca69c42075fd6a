import { createFetch } from 'stormless'
import { memoryStore } from 'stormless/stores'
import { guard, idempotency } from 'stormless/web'

export const guarded = guard({ deadlineMs: 50_000 })
export const keyed = idempotency({
  store: memoryStore(),
  scope: (request) => request.cookies.get('user')?.value,
  storeTimeoutMs: 30_000,
})

const call = createFetch({ attempts: 3, backoff: { baseMs: 1 }, deadlineMs: 60_000 })

export async function callLeaf(path, method) {
  // Without `no-store` the deadline is left off, since Next.js would make it part of its cache key.
  const response = await call(`${process.env.LEAF}${path}`, { method, cache: 'no-store' })
  if (!response.ok) throw new Error('The leaf failed')
  return response.text()
}
