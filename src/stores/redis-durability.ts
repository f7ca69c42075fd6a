import type { InspectableRedis } from './redis-client.ts'

/** Rejects if the server is set up so that it may forget a write which it has confirmed. */
export async function checkDurable(server: InspectableRedis): Promise<void> {
  const info = String(await server.info())
  const syncing = await syncSettings(server)
  const mends = [
    !/^aof_enabled:1/m.test(info) && '"appendonly yes"',
    /\bappendfsync (everysec|no)\b/.test(syncing) && '"appendfsync always"',
    /\bno-appendfsync-on-rewrite yes\b/.test(syncing) && '"no-appendfsync-on-rewrite no"',
    !/^maxmemory_policy:noeviction/m.test(info) && '"maxmemory-policy noeviction"',
  ].filter(Boolean)
  if (mends.length === 0) return
  throw new Error(
    `This Redis can forget idempotency keys, and a forgotten key lets its work run twice. Set ${mends.join(' and ')} ` +
      'in its configuration, or accept the risk with allowLoss: true.',
  )
}

/** Names and values in turn. Only CONFIG shows these, and a server that withholds it gives none. */
async function syncSettings(server: InspectableRedis): Promise<string> {
  const pattern = '*appendfsync*'
  try {
    const reply = await ('configGet' in server ? server.configGet(pattern) : server.config('GET', pattern))
    return (Array.isArray(reply) ? reply : Object.entries(reply).flat()).join(' ')
  } catch (error) {
    // A broken connection is no refusal, and must not switch the check off.
    if (/^(ERR|NOPERM) /.test((error as Error).message)) return ''
    throw error
  }
}
