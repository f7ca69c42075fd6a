import { decodePath, encodePath, encodeQueryValue, skipDecoded, toBytes } from '../../config/path.ts'
import type { RewriteRule, Route } from '../../config/types.ts'
import type { Inbound } from '../server/inbound.ts'
import { compileTemplate } from './variables.ts'

/** The path and query to ask the upstream for, or nothing if they could reach outside the route. */
export type Target = (request: Inbound) => string | undefined

const DOT_SEGMENT = /\/\.\.?(\/|$)/
// URL parsers and Windows take a backslash for a slash, and servlet containers drop what follows a semicolon.
const DISGUISED_PARENT = /[/\\]\.\.([/\\;]|$)/

export function compileTarget(route: Route): Target {
  const { rewrite, sendPath } = route
  const matched = toBytes(route.path ?? route.exact ?? '').length
  const rules = Array.isArray(rewrite) ? rewrite.map(compileRule) : []
  const keepsSpelling = ({ rawPath, path }: Inbound) =>
    sendPath === 'raw' || (sendPath === 'clean' && (rawPath === path || decodePath(rawPath) === path))

  return (request) => {
    const { path, rawPath, search } = request
    if (sendPath === 'clean' && DISGUISED_PARENT.test(path)) return undefined
    for (const { regex, apply } of rules) {
      const groups = regex.exec(path)
      if (groups) return apply(request, groups)
    }
    if (typeof rewrite !== 'string') return keepsSpelling(request) ? request.target : encodePath(path) + search
    const rest = keepsSpelling(request) ? skipDecoded(rawPath, matched) : encodePath(path.slice(matched))
    return confined(rewrite + rest, search)
  }
}

function compileRule(rule: RewriteRule) {
  const to = compileTemplate(rule.to)
  const query = compileTemplate(rule.query ?? '', encodeQueryValue)
  const apply = (request: Inbound, groups: RegExpExecArray) => {
    const path = to(request, groups)
    const joined = [query(request, groups), rule.dropQuery ? '' : request.search.slice(1)].filter(Boolean).join('&')
    return confined(path.startsWith('/') ? path : `/${path}`, joined && `?${joined}`)
  }
  return { regex: new RegExp(toBytes(rule.regex)), apply }
}

function confined(path: string, search: string): string | undefined {
  const decoded = decodePath(path)
  return DOT_SEGMENT.test(decoded) || DISGUISED_PARENT.test(decoded) ? undefined : path + search
}
