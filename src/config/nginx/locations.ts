import { fail, formatPlace } from '../error.ts'
import type { RouteInput } from '../schema.ts'
import type { Block } from './block.ts'
import { absolute, type Location, type Translation } from './context.ts'
import { addedHeaders, hiddenHeaders, locationRewrites, requestHeaders } from './headers.ts'
import type { Directive } from './parse.ts'
import { upstreamPath } from './paths.ts'
import { translateRegex } from './regex.ts'
import { noFiles, returned } from './responses.ts'
import { retryPolicy } from './retries.ts'
import { size } from './units.ts'
import { parseTarget } from './upstreams.ts'
import { literal, onTheWire } from './variables.ts'

export interface PlacedRoute {
  route: RouteInput
  scope: Block
}

const MAX_BODY_BYTES = 1024 * 1024

/** A server's routes. They cover every path, since in nginx a request never falls through to another server. */
export function* serverRoutes(server: Block, translation: Translation): Generator<PlacedRoute> {
  const constants = new Map([['server_name', server.value('server_name')?.replace(/^\./, '').toLowerCase() ?? '']])
  const underscores = server.flag('underscores_in_headers', false) || !server.flag('ignore_invalid_headers', true)
  const bindings = { constants, groups: [], underscores }
  const rest: Location = { ...translation, scope: server, match: { path: '/' }, bindings }
  const always = server.one('return')
  if (always) {
    // It runs before nginx looks for a location, or at the size of the body.
    yield { route: { path: '/', addHeaders: addedHeaders(rest), ...returned(rest, always) }, scope: server }
    return
  }

  const locations = server.children('location').map((scope) => locationOf(scope, rest))
  const taken = new Map<string, Directive>()
  const key = ({ path, exact }: Location['match']) => (path === undefined ? `=${exact}` : path)
  for (const { match, scope, pattern } of locations) {
    const earlier = !pattern && taken.get(key(match))
    if (earlier) fail(scope.directive, `the same location is already at ${formatPlace(earlier)}`)
    taken.set(key(match), scope.directive)
  }

  for (const location of taken.has('/') ? locations : [...locations, rest]) {
    const { match, scope } = location
    yield { route: routeOf(location), scope }

    const prefix = match.path ?? match.exact ?? ''
    const bare = prefix.slice(0, -1)
    if (!bare || !prefix.endsWith('/') || !scope.one('proxy_pass') || taken.has(bare) || taken.has(`=${bare}`)) continue
    taken.set(`=${bare}`, scope.directive)
    const respond = { status: 301, location: absolute(scope, `${literal(onTheWire(prefix))}$(search)`) }
    yield { route: { exact: bare, respond, ...common(withProxyHost(location)) }, scope }
  }
}

function locationOf(scope: Block, server: Location): Location {
  const { directive } = scope
  const [first = '', second] = directive.args
  const [, modifier = '', text = ''] =
    second === undefined ? (/^(=|~\*?|\^~)?(.*)$/s.exec(first) ?? []) : ['', first, second]
  if (modifier === '~' || modifier === '~*') {
    const pattern = translateRegex(directive, modifier === '~*' && !text.startsWith('(?i)') ? `(?i)${text}` : text)
    const match = { regex: pattern.source, ignoreCase: pattern.ignoreCase || undefined }
    // Under a rewrite rule with another pattern, the gateway has only that rule's groups.
    const hidden =
      scope.one('rewrite') || (pattern.ignoreCase && /\$(?!request_uri$)/.test(scope.value('proxy_pass') ?? ''))
    return { ...server, scope, match, pattern, bindings: { ...server.bindings, groups: hidden ? [] : pattern.groups } }
  }
  if (!['', '=', '^~'].includes(modifier)) fail(directive, `"${modifier}" is not one of =, ^~, ~ and ~*`)
  if (text.startsWith('@')) fail(directive, 'named locations are not supported')
  if (!text.startsWith('/')) fail(directive, `the location "${text}" can never match: it must begin with "/"`)
  const match = modifier === '=' ? { exact: text } : { path: text, beforeRegex: modifier === '^~' || undefined }
  return { ...server, scope, match }
}

function routeOf(location: Location): RouteInput {
  const { scope, match } = location
  const pass = scope.one('proxy_pass')
  const [answer] = scope.own('return')
  const [rewrite] = scope.own('rewrite')
  const [tryFiles] = scope.own('try_files')
  if (rewrite && (answer || !pass)) fail(rewrite, '"rewrite" is supported only beside proxy_pass, with no return')
  if (answer) return { ...match, ...common(withProxyHost(location)), ...returned(location, answer) }
  if (!pass) return { ...match, ...noFiles(location), ...common(location) }
  if (tryFiles) fail(tryFiles, '"try_files" is not supported: the gateway serves no files')
  return { ...match, ...proxied(withProxyHost(location), pass) }
}

function proxied(location: Location, pass: Directive): RouteInput {
  const target = parseTarget(pass)
  const { name, servers } = location.upstreams.use(target, location.scope)
  if (servers === 0) return { respond: { status: 502 }, ...common(location) }
  return {
    upstream: name,
    ...upstreamPath(location, target),
    ...retryPolicy(location, pass, servers),
    ...requestHeaders(location, target),
    rewriteLocation: locationRewrites(location, target),
    responseHeaders: hiddenHeaders(location),
    ...common(location),
  }
}

function common(location: Location): RouteInput {
  const limit = location.scope.one('client_max_body_size')
  return { addHeaders: addedHeaders(location), maxBodyBytes: limit ? size(limit) || undefined : MAX_BODY_BYTES }
}

function withProxyHost(location: Location): Location {
  const pass = location.scope.one('proxy_pass')
  if (!pass) return location
  const constants = new Map(location.bindings.constants).set('proxy_host', parseTarget(pass).host)
  return { ...location, bindings: { ...location.bindings, constants } }
}
