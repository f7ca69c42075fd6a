import type { GatewayInput } from '../schema.ts'
import type { Block } from './block.ts'
import type { Directive } from './parse.ts'
import { count, size, time } from './units.ts'

const HEADER_BYTES = 4 * 8192
const KEEP_ALIVE_MS = 75_000
const CONNECTIONS = 10_000

/** nginx sets these for each server and the gateway once, so the most generous applies. */
export function limitsOf(main: Block, servers: Block[]): GatewayInput['limits'] {
  const largest = (name: string, read: (directive: Directive) => number, otherwise = 0) =>
    servers.reduce((most, server) => {
      const directive = server.one(name)
      return Math.max(most, directive ? read(directive) : otherwise)
    }, 0)
  const headerBytes = largest(
    'large_client_header_buffers',
    (buffers) => count(buffers) * size(buffers, buffers.args[1]),
    HEADER_BYTES,
  )
  const written = main.children('events')[0]?.one('worker_connections')
  const connections = written ? count(written) : 0
  return {
    headerBytes: Math.min(1024 * 1024, Math.max(1024, headerBytes)),
    headersMs: largest('client_header_timeout', time) || undefined,
    // Behind a load balancer, closing sooner than it does loses requests.
    keepAliveMs: largest('keepalive_timeout', time, KEEP_ALIVE_MS) || undefined,
    connections: connections > CONNECTIONS ? connections : undefined,
  }
}
