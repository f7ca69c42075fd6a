// How paths are matched and spelt, for the gateway and for the nginx reader that writes its routes.
// They are held as bytes, one to a character, so that those which are not UTF-8 survive decoding.

const MAY_CHANGE = /%|\/[/.]/
const BAD_ESCAPE = /%(?![\da-f]{2})|%0[0ad]/i
const UNSAFE_IN_PATH = /[^!-~]|["#%<>?\\^`{|}]/g
const UNSAFE_IN_QUERY = /[^!-~]|["#%<>?\\^`{|}&+;]/g

/** Where a certificate authority asks for its tokens (RFC 8555). */
export const ACME_PATH = '/.well-known/acme-challenge/'

export const toBytes = (text: string) => Buffer.from(text).toString('latin1')

const escapeByte = (byte: string) => `%${byte.charCodeAt(0).toString(16).toUpperCase().padStart(2, '0')}`

export const encodePath = (path: string) => path.replace(UNSAFE_IN_PATH, escapeByte)
export const encodeQueryValue = (value: string) => value.replace(UNSAFE_IN_QUERY, escapeByte)

export const decodePath = (path: string) =>
  path.includes('%') ? path.replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16))) : path

/** Decodes once, merges slashes and resolves dots. Returns nothing for a path that must be refused. */
export function normalisePath(raw: string): string | undefined {
  if (!MAY_CHANGE.test(raw)) return raw
  if (BAD_ESCAPE.test(raw)) return undefined
  const segments = decodePath(raw).split('/')
  const kept: string[] = []
  for (const segment of segments) {
    if (segment === '..' && kept.pop() === undefined) return undefined
    if (!isName(segment)) continue
    kept.push(segment)
  }
  if (!isName(segments.at(-1) as string)) kept.push('')
  return `/${kept.join('/')}`
}

const isName = (segment: string) => segment !== '' && segment !== '.' && segment !== '..'

/** What is left of a path as the client spelt it, after `count` decoded bytes. */
export function skipDecoded(raw: string, count: number): string {
  let index = 0
  for (let skipped = 0; skipped < count; skipped++) index += raw[index] === '%' ? 3 : 1
  return raw.slice(index)
}
