import { fail } from '../error.ts'
import { CONNECTION_HEADERS } from '../route-schema.ts'
import type { RouteInput } from '../schema.ts'
import { absolute, type Location } from './context.ts'
import type { ProxyPass } from './upstreams.ts'
import { literal, onTheWire, toTemplate } from './variables.ts'

const HIDDEN = [
  'server',
  'x-pad',
  ...['buffering', 'charset', 'expires', 'limit-rate', 'redirect'].map((name) => `x-accel-${name}`),
]

/** A value that is written over several lines is one line with spaces. */
const unfolded = (value: string) =>
  /[\r\n]/.test(value)
    ? value
        .split(/[\r\n]/)
        .map((line) => line.trim())
        .filter(Boolean)
        .join(' ')
    : value

export function requestHeaders(location: Location, target: ProxyPass): Partial<RouteInput> {
  const { scope, bindings, upgradeVariables, blockers } = location
  const headers = new Map<string, string>()
  const upgrading = new Set<string>()
  blockers.each(scope.all('proxy_set_header'), (directive) => {
    const [written = '', value = ''] = directive.args
    const name = written.toLowerCase()
    if (!CONNECTION_HEADERS.has(name)) {
      const values = [headers.get(name), toTemplate(directive, unfolded(value), bindings)]
      headers.set(name, values.filter(Boolean).join(', '))
    } else if (name === 'upgrade' && /^(\$http_upgrade|websocket)$/i.test(value)) upgrading.add(name)
    else if (name === 'connection' && (/^(upgrade|\$http_connection)$/i.test(value) || upgradeVariables.has(value))) {
      upgrading.add(name)
    } else if (value !== '' && !(name === 'connection' && /^(close|keep-alive)$/i.test(value))) {
      fail(directive, `"${written}" cannot be set to "${value}": the gateway manages the connection`)
    }
  })
  const invalid = scope.flag('underscores_in_headers', false) ? '[^a-z0-9_-]' : '[^a-z0-9-]'
  return {
    websocket: upgrading.size === 2,
    dropHeaders: scope.flag('ignore_invalid_headers', true) ? invalid : undefined,
    forwarded: false,
    requestHeaders: { host: literal(target.host), ...Object.fromEntries(headers) },
  }
}

export function hiddenHeaders({ scope }: Location): Record<string, string> {
  const names = (directive: string) => scope.all(directive).map(({ args }) => args[0]?.toLowerCase() ?? '')
  const passed = names('proxy_pass_header')
  const hidden = [...HIDDEN, ...names('proxy_hide_header')].filter((name) => !passed.includes(name))
  return Object.fromEntries(hidden.map((name) => [name, '']))
}

export function addedHeaders({ scope, bindings, blockers }: Location): RouteInput['addHeaders'] {
  const added = blockers.each(scope.all('add_header'), (directive) => {
    const [name = '', value = '', flag] = directive.args
    if (flag !== undefined && flag !== 'always')
      fail(directive, `"${flag}" must be "always"; quote a value that has spaces`)
    // The usual answer to a CORS preflight says so, as the gateway will by itself.
    if (/^content-length$/i.test(name) && value === '0' && scope.own('return').length > 0) return []
    return { name, value: toTemplate(directive, unfolded(value), bindings), always: flag ? true : undefined }
  })
  return added.length > 0 ? added : undefined
}

/** `proxy_redirect`, whose default undoes what `proxy_pass` did to the URL. */
export function locationRewrites(
  { scope, match, bindings }: Location,
  target: ProxyPass,
): RouteInput['rewriteLocation'] {
  const url = target.directive.args[0] ?? ''
  const prefix = literal(onTheWire(match.path ?? match.exact ?? ''))
  const undo = target.uri ? { from: url, to: absolute(scope, prefix) } : { from: `${url}/`, to: absolute(scope, '/') }
  const standard = target.variable || scope.isGrpc ? [] : [undo]
  const directives = scope.all('proxy_redirect')
  if (directives.some(({ args }) => args.length === 1 && args[0] === 'off')) return undefined
  if (directives.length === 0) return standard
  return directives.flatMap((directive) => {
    const [pattern = '', to] = directive.args
    if (to === undefined)
      return pattern === 'default' ? standard : fail(directive, 'expected off, default, or two URLs')
    const from = toTemplate(directive, pattern, bindings)
    if (/^~|\$/.test(from))
      fail(directive, 'what "proxy_redirect" replaces must be plain text, with no "~" or variable')
    return { from, to: absolute(scope, toTemplate(directive, to, bindings)) }
  })
}
