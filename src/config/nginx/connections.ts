import { fail } from '../error.ts'
import type { Block } from './block.ts'

/** Without the directive it is 1.1, as from nginx 1.29.7 on. */
function speaksHttp10(scope: Block): boolean {
  const directive = scope.one('proxy_http_version')
  if (directive && !/^(1\.[01]|2)$/.test(directive.args[0] ?? ''))
    fail(directive, '"proxy_http_version" must be 1.0, 1.1 or 2')
  return directive?.args[0] === '1.0'
}

/** HTTP/1.0 has no chunks, so a body must be counted first. */
export const buffersRequests = (scope: Block) => speaksHttp10(scope) || scope.flag('proxy_request_buffering', true)
