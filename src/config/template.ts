/** What `$(name)` may stand for in a header value, a fixed response or a rewrite rule. */
export const VARIABLES = [
  /** `http` or `https`: what this listener speaks. */
  'scheme',
  /** The request's `Host` (or `:authority`) in lower case, without port or final dot. */
  'hostname',
  /** The port that the request arrived on. */
  'port',
  /** `scheme://hostname:port`, without the port if it is the scheme's default. */
  'origin',
  'method',
  /** The path and query exactly as the client sent them. */
  'target',
  /** The normalised path, encoded, before any rewrite. */
  'path',
  /** The client's query, without `?`. */
  'query',
  /** `?` and the query, or nothing if the query is empty. */
  'search',
  /** The peer's address, or the one that `realIp` or `trustedProxies` finds behind it. */
  'clientIp',
  /** The first three numbers of an IPv4 `clientIp`, or the whole of an IPv6 one. */
  'clientNetwork',
  /** The client's `X-Forwarded-For`, trusted or not, then `, ` and the peer's address or `realIp`'s; or that alone. */
  'forwardedFor',
  /** 32 random hex digits, the same wherever one request uses it. */
  'requestId',
] as const

export type Variable = (typeof VARIABLES)[number]

export type TemplatePart =
  | string
  | { variable: Variable }
  /** `$(header.x-name)`: as the client sent it, or empty. `header.host` reads `:authority` on HTTP/2. */
  | { header: string }
  /** `$(cookie.name)` and `$(param.name)`: the first cookie or query parameter of that name, not decoded; or empty. */
  | { field: string; of: 'cookie' | 'param' }
  /** `$(1)` to `$(9)`: a group of the rewrite rule's or else the route's `regex`, encoded like a path; or empty. */
  | { group: number }

/**
 * Splits a template into text and references. `$$(` is a literal `$(`.
 *
 * @example parseTemplate('https://$(hostname)/') // ['https://', { variable: 'hostname' }, '/']
 */
export function parseTemplate(template: string): TemplatePart[] {
  return template
    .split(/(\$\$\(|\$\([\w.-]*\)?)/)
    .map((piece, index) => (index % 2 === 0 ? piece : reference(piece)))
    .filter((part) => part !== '')
}

function reference(piece: string): TemplatePart {
  if (piece === '$$(') return '$('
  const name = piece.endsWith(')') ? piece.slice(2, -1) : ''
  if (/^[1-9]$/.test(name)) return { group: Number(name) }
  if (/^header\../.test(name)) return { header: name.slice('header.'.length).toLowerCase() }
  const [, of, field = ''] = /^(cookie|param)\.(.+)/.exec(name) ?? []
  if (of === 'cookie' || of === 'param') return { field, of }
  const variable = VARIABLES.find((known) => known === name)
  if (variable) return { variable }
  throw new Error(
    `${piece} is not a variable; use ${VARIABLES.join(', ')}, header.NAME, cookie.NAME, param.NAME or 1 to 9, or $$( for a plain $(`,
  )
}
