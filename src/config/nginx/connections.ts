import { fail } from '../error.ts'
import type { Block } from './block.ts'
import { count, time } from './units.ts'

const KEEP_ALIVE_MS = 60_000

/** Without the directive it is 1.1, as from nginx 1.29.7 on. */
function speaksHttp10(scope: Block): boolean {
  const directive = scope.one('proxy_http_version')
  if (directive && !/^(1\.[01]|2)$/.test(directive.args[0] ?? ''))
    fail(directive, '"proxy_http_version" must be 1.0, 1.1 or 2')
  return directive?.args[0] === '1.0'
}

export const speaksHttp2 = (scope: Block) => scope.isGrpc || scope.value('proxy_http_version') === '2'

/** HTTP/1.0 has no chunks, so a body must be counted first. */
export const buffersRequests = (scope: Block) =>
  speaksHttp10(scope) || scope.flag('proxy_request_buffering', !scope.isGrpc)

/**
 * How long an `upstream` block keeps idle connections. From 1.29.7 on nginx keeps them without being asked, but a file
 * does not say which nginx it was for, and closing them loses no request under either.
 */
export function keepAliveMs(group: Block): number {
  const [keepalive] = group.own('keepalive')
  const [timeout] = group.own('keepalive_timeout')
  if (keepalive && (keepalive.args[1] ?? 'local') !== 'local') fail(keepalive, `"${keepalive.args[1]}" must be "local"`)
  if (!keepalive || count(keepalive) === 0) return 0
  return timeout ? time(timeout) : KEEP_ALIVE_MS
}

/** A variable there is the usual map for WebSockets, which gives `close` to every other request. */
export const closesConnections = (scope: Block) =>
  speaksHttp10(scope) ||
  scope.all('proxy_set_header').some(({ args }) => /^connection (close$|\$)/i.test(args.join(' ')))
