import { encodePath, toBytes } from '../../config/path.ts'
import { parseTemplate, type Variable } from '../../config/template.ts'
import type { Inbound } from '../server/inbound.ts'

/** Gives bytes, one to a character, as header values are. */
export type Template = (request: Inbound, groups?: RegExpExecArray) => string

const DEFAULT_PORT = { http: 80, https: 443 }

const READERS: Record<Variable, Template> = {
  scheme: (request) => request.scheme,
  hostname: (request) => request.hostname,
  port: (request) => String(request.port),
  origin: ({ scheme, hostname, port }) => `${scheme}://${hostname}${port === DEFAULT_PORT[scheme] ? '' : `:${port}`}`,
  method: (request) => request.method,
  target: (request) => request.target,
  path: (request) => encodePath(request.path),
  query: (request) => request.search.slice(1),
  search: ({ search }) => (search === '?' ? '' : search),
  clientIp: (request) => request.clientIp,
  clientNetwork: (request) => request.clientIp.replace(/\.\d+$/, ''),
  forwardedFor: (request) => request.forwardedFor,
  requestId: (request) => request.id,
}

/** As in nginx, the name's case does not matter. */
function compileField(name: string, of: 'cookie' | 'param'): Template {
  const escaped = name.replaceAll('.', '\\.')
  const pattern = new RegExp(of === 'cookie' ? `(?:^|;) *${escaped} *= *([^;]*)` : `(?:^\\?|&)${escaped}=([^&]*)`, 'i')
  return (request) => pattern.exec(of === 'cookie' ? (request.header('cookie') ?? '') : request.search)?.[1] ?? ''
}

export function compileTemplate(text: string, encodeGroup = encodePath): Template {
  const parts = parseTemplate(text).map((part): Template => {
    if (typeof part === 'string') {
      const bytes = toBytes(part)
      return () => bytes
    }
    if ('variable' in part) return READERS[part.variable]
    if ('group' in part) return (request, groups = request.groups) => encodeGroup(groups?.[part.group] ?? '')
    if ('field' in part) return compileField(part.field, part.of)
    return part.header === 'host' ? (request) => request.host : (request) => request.header(part.header) ?? ''
  })
  return (request, groups) => {
    let result = ''
    for (const part of parts) result += part(request, groups)
    return result
  }
}
