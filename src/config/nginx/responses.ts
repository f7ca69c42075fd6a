import { extname } from 'node:path/posix'
import { fail } from '../error.ts'
import type { RouteInput } from '../schema.ts'
import type { Block } from './block.ts'
import { absolute, type Location } from './context.ts'
import { addedHeaders } from './headers.ts'
import type { Directive } from './parse.ts'
import { duration } from './units.ts'
import { toTemplate } from './variables.ts'

const REDIRECTS = [301, 302, 303, 307, 308]
const CLOSE = 444

export function returned(location: Location, directive: Directive): Partial<RouteInput> {
  const [first = '', second] = directive.args
  const bareUrl = second === undefined && /^(https?:\/\/|\$scheme)/.test(first)
  if (!bareUrl && !/^[2-5]\d\d$/.test(first)) fail(directive, `"${first}" is not a status from 200 to 599, nor a URL`)
  const status = bareUrl ? 302 : Number(first)
  const text = toTemplate(directive, bareUrl ? first : (second ?? ''), location.bindings)
  if (status === CLOSE && !text) return { respond: 'close' }
  if (REDIRECTS.includes(status)) return { respond: { status, location: absolute(location.scope, text) } }
  if (status === 204 || status === 304 || (status >= 400 && !text)) return { respond: { status } }

  // nginx would send two Content-Type headers. The added one is what the writer meant.
  const added = addedHeaders(location) ?? []
  const type = added.find(({ name }) => name.toLowerCase() === 'content-type')
  const others = added.filter((header) => header !== type)
  return {
    respond: { status, body: text, type: type?.value ?? contentType(location) },
    addHeaders: others.length > 0 ? others : undefined,
  }
}

function contentType({ scope, match }: Location): string {
  const extension = extname(match.path ?? match.exact ?? '')
    .slice(1)
    .toLowerCase()
  const types = extension ? scope.all('types').flatMap(({ block = [] }) => block) : []
  return types.findLast(({ args }) => args.includes(extension))?.name ?? scope.value('default_type') ?? 'text/plain'
}

/** What nginx's filters do to every response of a location. */
export function responseFilters(location: Location): Partial<RouteInput> {
  const { scope, blockers } = location
  return {
    chunked: blockers.attempt(() => scope.flag('chunked_transfer_encoding', true)) && undefined,
    charset: charset(scope),
    expiresMs: blockers.attempt(() => expiry(scope.one('expires'))),
    addHeaders: addedHeaders(location),
  }
}

function charset(scope: Block): RouteInput['charset'] {
  const name = scope.value('charset') ?? 'off'
  const types = scope.all('charset_types').flatMap(({ args }) => args)
  if (name === 'off') return undefined
  return types.length > 0 ? { name, types: [...new Set(['text/html', ...types])] } : name
}

function expiry(directive: Directive | undefined): RouteInput['expiresMs'] {
  const [value = 'off', more] = directive?.args ?? []
  if (!directive || value === 'off') return undefined
  if (more !== undefined || /^[@$]/.test(value))
    fail(directive, '"expires" is supported with a time, epoch, max or off')
  if (value === 'epoch' || value === 'max') return value
  return duration(directive, value.replace(/^[+-]/, '')) * (value.startsWith('-') ? -1 : 1) || 0
}
