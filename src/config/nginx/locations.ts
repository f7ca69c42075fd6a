import { fail, formatPlace } from '../error.ts'
import type { RouteInput } from '../schema.ts'
import { accessRules, rateLimits, realIp } from './admission.ts'
import type { Block } from './block.ts'
import { buffersRequests } from './connections.ts'
import { absolute, type Location, type Translation } from './context.ts'
import { reasonAgainst } from './directives.ts'
import { hiddenHeaders, locationRewrites, requestHeaders } from './headers.ts'
import type { Directive } from './parse.ts'
import { upstreamPath } from './paths.ts'
import { translateRegex } from './regex.ts'
import { responseFilters, returned } from './responses.ts'
import { retryPolicy } from './retries.ts'
import { readScript } from './script.ts'
import { checkErrorPages, fileRoute, isStockErrorPage, noFiles } from './static-files.ts'
import { size } from './units.ts'
import { parseTarget } from './upstreams.ts'
import { literal, onTheWire } from './variables.ts'

export interface PlacedRoute {
  route: RouteInput
  scope: Block
}

const MAX_BODY_BYTES = 1024 * 1024
/** Stands in for what a blocker has stopped, so that the rest of the route is still checked. It never runs. */
const UNTRANSLATED = { respond: { status: 500 } }

/** A server's routes. They cover every path, since in nginx a request never falls through to another server. */
export function* serverRoutes(server: Block, translation: Translation): Generator<PlacedRoute> {
  const constants = new Map([['server_name', server.value('server_name')?.replace(/^\./, '').toLowerCase() ?? '']])
  const underscores = server.flag('underscores_in_headers', false) || !server.flag('ignore_invalid_headers', true)
  const bindings = { constants, groups: [], underscores }
  const { branches, otherwise } = readScript({ ...translation, scope: server, match: {}, bindings })
  const rest = { ...otherwise, match: { path: '/' } }
  for (const location of [...branches, rest]) {
    const { scope, match, blockers } = location
    const [answer] = scope.own('return')
    // It runs before nginx looks for a location, or at the size of the body.
    const route =
      answer && blockers.attempt(() => ({ ...match, ...everywhere(location), ...returned(location, answer) }))
    if (route) yield { route, scope }
  }
  if (!server.one('return')) yield* locationRoutes(rest)
}

function* locationRoutes(rest: Location): Generator<PlacedRoute> {
  const { blockers } = rest
  const taken = new Map<string, Directive>()
  const key = ({ path, exact }: Location['match']) => (path === undefined ? `=${exact}` : path)
  const locations = blockers.each(rest.scope.children('location'), (scope) => {
    const location = locationOf(scope, rest)
    const earlier = !location.pattern && taken.get(key(location.match))
    if (earlier) fail(scope.directive, `the same location is already at ${formatPlace(earlier)}`)
    taken.set(key(location.match), scope.directive)
    return location
  })

  for (const location of taken.has('/') ? locations : [...locations, rest]) {
    const { match, scope } = location
    const { branches, otherwise } = location === rest ? { branches: [], otherwise: rest } : readScript(location)
    for (const branch of [...branches, otherwise]) yield { route: routeOf(branch), scope: branch.scope }

    const prefix = match.path ?? match.exact ?? ''
    const bare = prefix.slice(0, -1)
    if (!bare || !prefix.endsWith('/') || !scope.one('proxy_pass') || taken.has(bare) || taken.has(`=${bare}`)) continue
    taken.set(`=${bare}`, scope.directive)
    const respond = { status: 301, location: absolute(scope, `${literal(onTheWire(prefix))}$(search)`) }
    yield { route: { exact: bare, respond, ...common(withProxyHost(otherwise)) }, scope }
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
    // Under a rewrite rule with another pattern, the gateway has only that rule's groups. An `if` that tries one loses them.
    const hidden =
      scope.one('rewrite') ||
      scope.own('if').some(({ args }) => args.some((word) => /^!?~/.test(word))) ||
      (pattern.ignoreCase && /\$(?!request_uri$)/.test(scope.value('proxy_pass') ?? ''))
    return { ...server, scope, match, pattern, bindings: { ...server.bindings, groups: hidden ? [] : pattern.groups } }
  }
  if (!['', '=', '^~'].includes(modifier)) fail(directive, `"${modifier}" is not one of =, ^~, ~ and ~*`)
  if (text.startsWith('@')) fail(directive, 'named locations are not supported')
  if (!text.startsWith('/')) fail(directive, `the location "${text}" can never match: it must begin with "/"`)
  const match = modifier === '=' ? { exact: text } : { path: text, beforeRegex: modifier === '^~' || undefined }
  return { ...server, scope, match }
}

function routeOf(written: Location): RouteInput {
  const location = withProxyHost(written)
  const { scope, match, blockers, notes } = location
  const pass = scope.one('proxy_pass')
  const [answer] = scope.own('return')
  const served = pass || answer || !isStockErrorPage(location)
  blockers.each(
    scope.own('internal'),
    (internal) => served && fail(internal, `"internal" is not supported: ${reasonAgainst('internal')}`),
  )
  blockers.each(scope.own('rewrite'), (rewrite) => {
    if (!pass || (answer && !match.when)) fail(rewrite, '"rewrite" is supported only beside proxy_pass, with no return')
  })
  const rest = common(location)
  if (answer) {
    const [rule] = match.when ? [] : [...scope.own('deny'), ...scope.own('limit_req')]
    if (rule) notes.add('hazard', rule, 'in nginx as here, "return" answers before allow, deny and limit_req apply')
    return { ...match, ...rest, ...(blockers.attempt(() => returned(location, answer)) ?? UNTRANSLATED) }
  }
  const action = blockers.attempt(() => (pass ? proxied(location, pass) : fileRoute(location))) ?? UNTRANSLATED
  return { ...match, rateLimit: rateLimits(location), access: accessRules(location), ...action, ...rest }
}

function proxied(location: Location, pass: Directive): RouteInput {
  const { scope, bindings, blockers } = location
  blockers.each(scope.own('try_files'), noFiles)
  if (scope.isGrpc && scope.own('proxy_pass').length > 0)
    fail(pass, 'a location takes proxy_pass or grpc_pass, not both')
  const target = parseTarget(pass, bindings)
  const { name, servers } = location.upstreams.use(target, scope, bindings)
  if (servers === 0) return { respond: { status: 502 } }
  return {
    upstream: name,
    ...blockers.attempt(() => upstreamPath(location, target)),
    ...blockers.attempt(() => retryPolicy(location, pass, servers)),
    bufferRequests: blockers.attempt(() => buffersRequests(scope)),
    ...requestHeaders(location, target),
    rewriteLocation: blockers.attempt(() => locationRewrites(location, target)),
    responseHeaders: hiddenHeaders(location),
  }
}

function everywhere(location: Location): RouteInput {
  checkErrorPages(location)
  return { realIp: location.blockers.attempt(() => realIp(location)), ...responseFilters(location) }
}

function common(location: Location): RouteInput {
  const limit = location.scope.one('client_max_body_size')
  const maxBodyBytes = limit ? location.blockers.attempt(() => size(limit)) || undefined : MAX_BODY_BYTES
  return { ...everywhere(location), maxBodyBytes }
}

function withProxyHost(location: Location): Location {
  const { scope, bindings, blockers } = location
  const pass = scope.one('proxy_pass')
  if (!pass) return location
  // It is empty, as in nginx, if a `return` comes first.
  const host = (scope.own('return').length === 0 && blockers.attempt(() => parseTarget(pass, bindings).host)) || ''
  return { ...location, bindings: { ...bindings, constants: new Map(bindings.constants).set('proxy_host', host) } }
}
