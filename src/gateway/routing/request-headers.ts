import type { RouteHeaders } from '../../config/types.ts'
import { ATTEMPT_HEADERS } from '../../http/incoming.ts'
import { type HeaderList, HOP_HEADERS, lowerName, namedInConnection } from '../header-list.ts'
import type { Inbound } from '../server/inbound.ts'
import { compileTemplate } from './variables.ts'

/** What every attempt sends. Without a `host`, each takes its server's. Nothing, if the request names two hosts. */
export type RequestHeaders = (request: Inbound) => { host: string; headers: HeaderList } | undefined

const FORWARDED = ['x-forwarded-for', 'x-forwarded-proto', 'x-forwarded-host']

const tellsOfProxies = (name: string) => name.startsWith('x-forwarded-') || name === 'forwarded'

export function compileRequestHeaders(route: RouteHeaders): RequestHeaders {
  const { host: hostTemplate, ...others } = route.requestHeaders
  const host = hostTemplate === undefined ? undefined : compileTemplate(hostTemplate)
  const set = Object.entries(others).map(([name, value]) => ({ name, value: compileTemplate(value) }))
  const replaced = new Set([...HOP_HEADERS, ...ATTEMPT_HEADERS, ...Object.keys(others), 'host'])
  const forwarded = route.forwarded ? FORWARDED.filter((name) => !replaced.has(name)) : []
  for (const name of forwarded) replaced.add(name)
  const dropped = route.dropHeaders === undefined ? undefined : new RegExp(route.dropHeaders)

  return (request) => {
    const { rawHeaders, headers: parsed, httpVersionMajor } = request.message
    const ownHop = namedInConnection(parsed.connection)
    const doubted = route.forwarded && !request.trusted
    const headers: HeaderList = []
    let hosts = 0
    let cookies = 0
    for (let index = 0; index < rawHeaders.length; index += 2) {
      const spelling = rawHeaders[index] as string
      const name = lowerName(spelling)
      if (name === 'host') hosts++
      if (replaced.has(name) || name.startsWith(':') || (doubted && tellsOfProxies(name))) continue
      if (ownHop?.includes(name) || dropped?.test(name)) continue
      // HTTP/2 sends each cookie as a header of its own, and HTTP/1.1 allows only one.
      if (name !== 'cookie' || httpVersionMajor < 2) headers.push(spelling, rawHeaders[index + 1] as string)
      else if (cookies++ === 0) headers.push(name, parsed.cookie as string)
    }
    if (hosts > 1) return undefined
    if (parsed.te?.includes('trailers')) headers.push('te', 'trailers')
    for (const name of forwarded) add(headers, name, forwardedValue(name, request))
    for (const { name, value } of set) add(headers, name, value(request))
    return { host: host ? host(request) : request.host, headers }
  }
}

function forwardedValue(name: string, request: Inbound): string {
  if (name === 'x-forwarded-for') return request.trusted ? request.forwardedFor : request.clientIp
  return (request.trusted && request.header(name)) || (name === 'x-forwarded-proto' ? request.scheme : request.host)
}

function add(headers: HeaderList, name: string, value: string): void {
  if (value) headers.push(name, value)
}
