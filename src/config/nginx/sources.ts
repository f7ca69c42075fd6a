import type { Path } from '../validate.ts'
import type { Block } from './block.ts'
import type { Directive } from './parse.ts'

// The schema finds faults in the translation. These lead back to the line that caused one.

const DIRECTIVE_OF: Record<string, string> = {
  addHeaders: 'add_header',
  charset: 'charset',
  expiresMs: 'expires',
  rateLimit: 'limit_req',
  attemptTimeoutMs: 'proxy_read_timeout',
  host: 'server_name',
  requestHeaders: 'proxy_set_header',
  respond: 'return',
  responseHeaders: 'proxy_hide_header',
  rewrite: 'rewrite',
  rewriteLocation: 'proxy_redirect',
}

export function routeSource(scope: Block | undefined, [field = '', item, inner]: Path): Directive | undefined {
  const address = (lines: Directive[] = [], index: unknown) =>
    lines.filter(({ args }) => args[0] !== 'unix:')[Number(index)]
  if (field === 'access') return address(scope?.allOf('allow', 'deny'), item)
  if (field === 'realIp') return address(scope?.all('set_real_ip_from'), inner) ?? scope?.one('real_ip_header')
  const written = scope?.all(DIRECTIVE_OF[field] ?? '') ?? []
  const exact = written.find(({ args }, index) => item === index || item === args[0]?.toLowerCase())
  return exact ?? written[0] ?? scope?.directive
}

/** `upstream` is an `upstream` block, or a `proxy_pass` that names its one server. */
export function serverSource(upstream: Directive | undefined, [field, item]: Path): Directive | undefined {
  const servers = upstream?.block?.filter(({ name, args }) => name === 'server' && !args.includes('down'))
  return (field === 'servers' && servers?.[Number(item)]) || upstream
}
