import type { IncomingMessage, ServerResponse } from 'node:http'
import type { HeaderReader } from '../../failures/retry-after.ts'

export function requestHeaders({ headers }: IncomingMessage): HeaderReader {
  // Only Set-Cookie is ever a list. HTTP/2 has another name for Host.
  return (name) => (headers[name] ?? (name === 'host' ? headers[':authority'] : undefined)) as string | undefined
}

/** Sets headers in any form that `writeHead` takes: an object, a list of pairs, or names and values in turn. */
export function setHeaders(res: ServerResponse, headers: unknown): void {
  if (!Array.isArray(headers)) {
    for (const [name, value] of Object.entries(headers ?? {})) res.setHeader(name, value)
    return
  }
  const list = Array.isArray(headers[0]) ? headers.flat() : headers
  for (let index = 0; index < list.length; index += 2) res.removeHeader(list[index])
  for (let index = 0; index < list.length; index += 2) res.appendHeader(list[index], list[index + 1])
}
