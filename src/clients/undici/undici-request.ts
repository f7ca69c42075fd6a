// undici takes headers and bodies in several forms. These give one of each, which can be sent again.
import { Readable } from 'node:stream'
import type { Dispatcher } from 'undici'
import { HOP_HEADERS } from '../http/http-work.ts'
import { isStream, replayOf } from '../http/node-body.ts'
import type { ReplayStream } from '../http/replay-stream.ts'
import { type Body, freezeBody } from '../http/request-body.ts'

type HeaderValue = string | string[] | undefined

/** A request's headers, found by their lower-case names and sent under their own. */
export class DispatchHeaders {
  readonly #entries = new Map<string, [name: string, value: HeaderValue]>()

  constructor(headers: Dispatcher.DispatchOptions['headers']) {
    if (!headers) return
    if (Array.isArray(headers) && !Array.isArray(headers[0])) {
      if (headers.length % 2) throw new TypeError('An array of headers must hold a value after each name')
      for (let at = 0; at < headers.length; at += 2) this.#add(headers[at] as string, headers[at + 1])
    } else {
      const pairs = Symbol.iterator in headers ? headers : Object.entries(headers)
      for (const [name, value] of pairs as Iterable<[string, HeaderValue]>) this.#add(name, value)
    }
  }

  readonly get = (name: string): string | undefined => this.#entries.get(name)?.[1]?.toString()

  /** For one attempt. `write` adds headers, in place of any with the same name. */
  with(write: (set: (name: string, value: string) => void) => void): Record<string, HeaderValue> {
    const headers: Record<string, HeaderValue> = {}
    for (const [name, value] of this.#entries.values()) headers[name] = value
    write((name, value) => {
      headers[this.#entries.get(name)?.[0] ?? name] = value
    })
    return headers
  }

  #add(name: string, value: HeaderValue): void {
    const key = name.toLowerCase()
    if (value === undefined || HOP_HEADERS.includes(key)) return
    // Node's own fetch adds the length to one that its caller gave, and a newer undici refuses the pair.
    if (key === 'content-length') value = `${value}`.replace(/^(\d+), \1$/, '$1')
    const earlier = this.#entries.get(key)
    if (earlier) earlier[1] = [earlier[1] as string, value].flat()
    else this.#entries.set(key, [name, value])
  }
}

export function repeatableBody(body: unknown, maxReplayBytes: number): unknown | ReplayStream {
  if (!body || typeof body !== 'object' || ArrayBuffer.isView(body) || body instanceof ArrayBuffer) return body
  if (isStream(body)) return replayOf(body, maxReplayBytes)
  // A generator gives its chunks only once. A form is iterable too, but over its fields.
  const isChunks = Symbol.iterator in body && !('append' in body)
  return freezeBody(isChunks ? Readable.from(body as Iterable<string>) : (body as Body), maxReplayBytes)
}
