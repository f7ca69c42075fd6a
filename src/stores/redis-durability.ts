import type { InspectableRedis } from './redis-client.ts'

/** A broken connection is no refusal, and must not switch a check off. */
const isRefusal = (error: unknown) => /^(ERR|NOPERM) /.test((error as Error).message)

/**
 * Rejects if the server is set up so that it may forget a write which it has confirmed. `allowLoss` accepts that in a
 * crash. Nothing accepts eviction, which forgets keys on any busy day.
 */
export async function checkDurable(server: InspectableRedis, allowLoss: boolean): Promise<void> {
  const info = String(await server.info().catch(explainRefusal))
  const persistence = allowLoss ? [] : missingPersistence(info, await syncSettings(server))
  const eviction = /^maxmemory_policy:noeviction/m.test(info) ? [] : ['"maxmemory-policy noeviction"']
  const mends = [...persistence, ...eviction]
  if (mends.length === 0) return
  throw new Error(
    `This Redis can forget idempotency keys, and a forgotten key lets its work run twice. Set ${mends.join(' and ')} ` +
      'in its configuration or parameter group.' +
      (persistence.length > 0
        ? ' Where there is no append-only file, as on ElastiCache, allowLoss: true accepts losing keys in a crash.'
        : ''),
  )
}

function explainRefusal(cause: unknown): never {
  if (!isRefusal(cause)) throw cause
  throw new Error(
    'This Redis does not let the store run INFO, so it cannot check that keys are never evicted. ' +
      "Add +info to the user's ACL rules or access string.",
    { cause },
  )
}

const missingPersistence = (info: string, syncing: string) =>
  [
    !/^aof_enabled:1/m.test(info) && '"appendonly yes"',
    /\bappendfsync (everysec|no)\b/.test(syncing) && '"appendfsync always"',
    /\bno-appendfsync-on-rewrite yes\b/.test(syncing) && '"no-appendfsync-on-rewrite no"',
  ].filter(Boolean)

/** Names and values in turn. Only CONFIG shows these, and a server that withholds it gives none. */
async function syncSettings(server: InspectableRedis): Promise<string> {
  const pattern = '*appendfsync*'
  try {
    const reply = await ('configGet' in server ? server.configGet(pattern) : server.config('GET', pattern))
    return (Array.isArray(reply) ? reply : Object.entries(reply).flat()).join(' ')
  } catch (error) {
    if (isRefusal(error)) return ''
    throw error
  }
}
