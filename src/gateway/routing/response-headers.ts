import type { RouteHeaders } from '../../config/types.ts'
import { type HeaderList, HOP_HEADERS, lowerName, namedInConnection, withoutHeaders } from '../header-list.ts'
import type { Inbound } from '../server/inbound.ts'
import type { RawHead } from '../upstream/response-parser.ts'
import { compileTemplate } from './variables.ts'

/** The start of a response. */
export interface Head {
  readonly status: number
  readonly statusText?: string
  /** Without those of the connection, `Content-Length` among them. */
  headers: HeaderList
  /** Of the body, if it is known. */
  readonly length?: number
  /** The `Trailer` header. */
  readonly trailer?: string
  /** Set once the response has ended, which one with no body may have done already. */
  trailers?: HeaderList
}

const ADDED_TO = new Set([101, 200, 201, 204, 206, 301, 302, 303, 304, 307, 308])
const PRINTABLE = /^[ -~]*$/

/** These have no body, whatever their headers say. */
export const isBodiless = (status: number) => status === 204 || status === 304

/** Reads an upstream's head, leaving out what belongs to its connection. */
export function readHead({ status, reason, fields, length, connection, trailers }: RawHead): Head {
  const ownHop = namedInConnection(connection)
  const headers: HeaderList = []
  let trailer: string | undefined
  for (let index = 0; index < fields.length; index += 2) {
    const spelling = fields[index] as string
    const name = lowerName(spelling)
    const value = fields[index + 1] as string
    if (!HOP_HEADERS.has(name) && !ownHop?.includes(name)) headers.push(spelling, value)
    else if (name === 'trailer') trailer = value
  }
  const statusText = reason && PRINTABLE.test(reason) ? reason : undefined
  return { status, statusText, headers, length: isBodiless(status) ? undefined : length, trailer, trailers }
}

/** Gives the headers for a response of the route, leaving those of `head` as they are. */
export type ResponseHeaders = (request: Inbound, head: Head, fromUpstream: boolean) => HeaderList

export function compileResponseHeaders(route: RouteHeaders): ResponseHeaders {
  const { charset, expiresMs } = route
  const locations = route.rewriteLocation.map(({ from, to }) => ({ from, to: compileTemplate(to) }))
  const replaced = new Set(Object.keys(route.responseHeaders))
  const added = [
    ...Object.entries(route.responseHeaders).map(([name, value]) => ({ name, value, always: true })),
    ...route.addHeaders,
  ].map((header) => ({ ...header, value: compileTemplate(header.value) }))

  return (request, head, fromUpstream) => {
    let headers = replaced.size > 0 ? withoutHeaders(head.headers, (name) => replaced.has(name)) : [...head.headers]
    for (let index = 0; fromUpstream && locations.length > 0 && index < headers.length; index += 2) {
      if (lowerName(headers[index] as string) !== 'location') continue
      const location = headers[index + 1] as string
      const rule = locations.find(({ from }) => location.startsWith(from))
      if (rule) headers[index + 1] = rule.to(request) + location.slice(rule.from.length)
    }
    if (charset) addCharset(headers, charset, head.status)
    if (expiresMs !== undefined && ADDED_TO.has(head.status)) headers = withExpiry(headers, expiresMs)
    for (const { name, value, always } of added) {
      const text = (always || ADDED_TO.has(head.status)) && value(request)
      if (text) headers.push(name, text)
    }
    return headers
  }
}

function addCharset(headers: HeaderList, { name, types }: { name: string; types: string[] }, status: number): void {
  // Browsers have applied a redirect's charset to the page that it leads to.
  if (status === 301 || status === 302) return
  const at = 1 + headers.findIndex((text, index) => index % 2 === 0 && lowerName(text) === 'content-type')
  const type = at > 0 && (headers[at] as string).toLowerCase()
  if (type && !type.includes('charset=') && (types.includes(type) || types.includes('*')))
    headers[at] += `; charset=${name}`
}

const FIXED_EXPIRY = {
  epoch: ['expires', 'Thu, 01 Jan 1970 00:00:01 GMT', 'cache-control', 'no-cache'],
  max: ['expires', 'Thu, 31 Dec 2037 23:55:55 GMT', 'cache-control', 'max-age=315360000'],
}

function withExpiry(headers: HeaderList, expiresMs: number | 'epoch' | 'max'): HeaderList {
  const others = withoutHeaders(headers, (name) => name === 'expires' || name === 'cache-control')
  if (typeof expiresMs === 'string') return [...others, ...FIXED_EXPIRY[expiresMs]]
  const control = expiresMs < 0 ? 'no-cache' : `max-age=${Math.floor(expiresMs / 1000)}`
  return [...others, 'expires', new Date(Date.now() + expiresMs).toUTCString(), 'cache-control', control]
}
