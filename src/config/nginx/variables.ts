import { fail } from '../error.ts'
import { encodePath, toBytes } from '../path.ts'
import type { Variable } from '../template.ts'
import type { Directive } from './parse.ts'

const VARIABLES = new Map<string, Variable>([
  ['args', 'query'],
  ['document_uri', 'path'],
  ['host', 'hostname'],
  ['proxy_add_x_forwarded_for', 'forwardedFor'],
  ['query_string', 'query'],
  ['remote_addr', 'clientIp'],
  ['request_id', 'requestId'],
  ['request_method', 'method'],
  ['request_uri', 'target'],
  ['scheme', 'scheme'],
  ['server_port', 'port'],
  ['uri', 'path'],
])

/** nginx reads these from one header, by its proper name. */
const ONE_SPELLING = /^(content_type|content_length|http_user_agent|http_x_forwarded_for)$/

/** A long constant, repeated in each of many headers, would otherwise fill memory. */
const MAX_EXPANSION = 64 * 1024

/** What variables stand for in one location, beside those that come from the request. */
export interface Bindings {
  /** Variables whose value is known from the file, such as `proxy_host`. */
  constants: ReadonlyMap<string, string>
  /** The groups of the regular expression in force. */
  groups: string[]
  /** Whether clients' headers may have underscores in their names. */
  underscores: boolean
}

/** Text that a template must not read as a reference. */
export const literal = (text: string) => text.replaceAll('$(', () => '$$(')

/** Spells a path from the file as it goes on the wire. */
export const onTheWire = (path: string) => encodePath(toBytes(path))

/** Whether nginx gives the variable a meaning, which a `set` would change. */
export const isBuiltIn = (name: string) =>
  VARIABLES.has(name) ||
  /^((http|sent_http|cookie|arg|content)_|(server_name|proxy_host|limit_rate|is_args|\d+)$)/.test(name)

/** Fills in the variables whose value is known from the file, and leaves the others. */
export const withConstants = (text: string, { constants }: Bindings) =>
  text.replace(
    /\$(?:\{(\w+)\}|(\w+))/g,
    (whole, braced, bare) => constants.get((braced ?? bare).toLowerCase()) ?? whole,
  )

/** The first argument, as what tells one client from another. There it does not matter how an address is spelt. */
export const toKeyTemplate = (directive: Directive, bindings: Bindings) =>
  toTemplate(directive, (directive.args[0] ?? '').replace(/(?<=\$\{?)binary_(?=remote_addr)/g, ''), bindings)

/** Rewrites text with nginx's variables as a template. */
export function toTemplate(directive: Directive, text: string, bindings: Bindings, encode = (plain: string) => plain) {
  let added = 0
  return text.replace(/\$is_args\$(?:args|query_string)\b|\$([1-9]|\{\w+\}|\w*)|[^$]+/g, (piece, name?: string) => {
    if (name === undefined) return piece.startsWith('$') ? '$(search)' : encode(piece)
    const value = reference(directive, name.replace(/[{}]/g, '').toLowerCase(), bindings)
    added += value.length
    return added > MAX_EXPANSION ? fail(directive, 'its variables expand to more than 64 KiB') : value
  })
}

function reference(directive: Directive, name: string, { constants, groups, underscores }: Bindings): string {
  if (!name) fail(directive, 'a "$" must begin the name of a variable')
  const group = /^[1-9]$/.test(name) ? Number(name) : groups.findIndex((known) => known.toLowerCase() === name) + 1
  if (group > groups.length) fail(directive, `$${name} is not a group that can be used here`)
  if (group > 0) return `$(${group})`
  const constant = constants.get(name)
  if (constant !== undefined) return literal(constant)
  const [, kind, field] = /^(cookie|arg)_(.+)/.exec(name) ?? []
  if (field) return `$(${kind === 'arg' ? 'param' : kind}.${field})`
  const header = /^http_(.+)/.exec(name)?.[1] ?? /^content_(type|length)$/.exec(name)?.[0]
  if (header) {
    // `$http_api_key` reads `api-key`, and `api_key` too where that is let in.
    const either = underscores && !ONE_SPELLING.test(name)
    const spellings = new Set([header.replaceAll('_', '-'), ...(either ? [header] : [])])
    return [...spellings].map((spelling) => `$(header.${spelling})`).join('')
  }
  return `$(${VARIABLES.get(name) ?? fail(directive, `the variable $${name} is not supported`)})`
}
