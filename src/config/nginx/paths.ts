import { fail } from '../error.ts'
import type { RouteInput } from '../schema.ts'
import type { Location } from './context.ts'
import type { Directive } from './parse.ts'
import { escapeRegex, translateRegex } from './regex.ts'
import type { ProxyPass } from './upstreams.ts'
import { literal, onTheWire, toTemplate } from './variables.ts'

type RewriteInput = Exclude<RouteInput['rewrite'], string | undefined>[number]

/** Which path the upstream gets, from the URI part of `proxy_pass` and any `rewrite … break`. */
export function upstreamPath(location: Location, target: ProxyPass): Pick<RouteInput, 'rewrite' | 'sendPath'> {
  const { match, scope } = location
  const { uri, directive } = target
  const rules = scope.own('rewrite').map((rewrite) => rewriteRule(location, rewrite))
  if (uri === '') return { rewrite: rules.length > 0 ? rules : undefined, sendPath: 'raw' }
  if (target.variable) {
    if (rules.length > 0) fail(directive, 'variables in "proxy_pass" are not supported together with "rewrite"')
    return uri === '$request_uri' ? { sendPath: 'raw' } : { rewrite: [variableUri(location, target)] }
  }

  const prefix = match.path ?? match.exact
  if (prefix === undefined) fail(directive, '"proxy_pass" cannot have a URI in a location with a regular expression')
  if (rules.length === 0) return { rewrite: uri, sendPath: 'normalised' }
  // A rewrite that matches overrides the URI, which still applies to every other request.
  return { rewrite: [...rules, { regex: `^${escapeRegex(prefix)}(.*)`, to: `${literal(uri)}$(1)` }] }
}

function rewriteRule({ bindings }: Location, directive: Directive): RewriteInput {
  const [pcre = '', replacement = '', flag] = directive.args
  if (flag !== 'break' || /^(https?:\/\/|\$scheme)/.test(replacement)) {
    fail(directive, 'only "rewrite … break" to a path is supported; redirect with "return"')
  }
  const { source, groups, ignoreCase } = translateRegex(directive, pcre)
  if (ignoreCase) fail(directive, '(?i) is not supported in "rewrite"')
  const dropQuery = replacement.endsWith('?')
  const [path = '', ...query] = (dropQuery ? replacement.slice(0, -1) : replacement).split('?')
  const own = { ...bindings, groups }
  return {
    regex: source,
    to: rooted(directive, toTemplate(directive, path, own, onTheWire)),
    query: toTemplate(directive, query.join('?'), own) || undefined,
    dropQuery: dropQuery || undefined,
  }
}

/** With a variable in it, the URI is the whole of what is sent, query included. */
function variableUri({ pattern, bindings }: Location, { uri, directive }: ProxyPass): RewriteInput {
  const template = toTemplate(directive, uri, bindings)
  const keepsQuery = /(\$\(search\)|\?\$\(query\))$/.exec(template)
  const [path = '', ...query] = template.slice(0, keepsQuery?.index).split('?')
  return {
    regex: pattern && !pattern.ignoreCase ? pattern.source : '^',
    to: rooted(directive, path),
    query: query.join('?') || undefined,
    dropQuery: keepsQuery ? undefined : true,
  }
}

function rooted(directive: Directive, path: string): string {
  if (!/^(\/|\$\((\d|path)\))/.test(path)) fail(directive, 'the new path must begin with "/", a group or $uri')
  if (/\$\((?!\d|path)/.test(path)) fail(directive, 'the only variables supported in a path are groups and $uri')
  return path
}
