import { randomUUID } from 'node:crypto'
import type { IncomingMessage } from 'node:http'
import type { Http2ServerRequest } from 'node:http2'
import type { Readable } from 'node:stream'
import { normalisePath } from '../../config/path.ts'
import type { HeaderReader } from '../../failures/retry-after.ts'
import { isGrpcType } from '../grpc.ts'
import { BAD_HOST, BAD_PATH, type Problem, UNKNOWN_CODING } from '../problem.ts'
import type { TrustedProxies } from './proxies.ts'

export type ClientRequest = IncomingMessage | Http2ServerRequest

const ABSOLUTE_TARGET = /^https?:\/\/([^/?#]*)\/?(.*)$/i
const HOST = /^([\w.~!$&'()*+,;=%-]*|\[[\da-f:.]+\])(:\d*)?$/i

/** A client's request, in either protocol, as routes and templates see it. */
export class Inbound {
  readonly message: ClientRequest
  readonly scheme: 'http' | 'https'
  readonly port: number
  readonly method: string
  /** The path and query as they were sent. */
  readonly target: string
  readonly rawPath: string
  /** Decoded and normalised. */
  readonly path: string
  /** The query with its `?`, or nothing. */
  readonly search: string
  readonly host: string
  readonly peer: string
  /** The peer is one of `trustedProxies`. */
  readonly trusted: boolean
  readonly isGrpc: boolean
  /** Why the request cannot be routed. */
  readonly fault: Problem | undefined
  readonly header: HeaderReader
  /** Of the route's `regex`. */
  groups: RegExpExecArray | undefined
  /** What the route's `realIp` has found. */
  realIp: string | undefined
  readonly #proxies: TrustedProxies
  #hostname: string | undefined
  #id: string | undefined

  constructor(message: ClientRequest, scheme: 'http' | 'https', port: number, proxies: TrustedProxies) {
    const { headers, socket, url = '' } = message
    const absolute = url.startsWith('/') ? null : ABSOLUTE_TARGET.exec(url)
    const target = absolute ? `/${absolute[2]}` : url
    const queryAt = target.indexOf('?')
    this.message = message
    this.scheme = scheme
    this.port = port
    this.method = message.method as string
    this.target = target
    this.rawPath = queryAt < 0 ? target : target.slice(0, queryAt)
    this.search = queryAt < 0 ? '' : target.slice(queryAt)
    this.host = absolute?.[1] ?? ('stream' in message ? message.authority : headers.host) ?? ''
    this.peer = socket.remoteAddress ?? ''
    this.trusted = proxies.hasPeer(socket, this.peer)
    this.isGrpc = 'stream' in message && isGrpcType(headers['content-type'])
    this.#proxies = proxies
    this.header = (name) => {
      const value = headers[name]
      return typeof value === 'string' ? value : Array.isArray(value) ? value.join(', ') : undefined
    }
    // An upstream would cut the path at a `#`, and so see another one than was routed.
    const path = target.startsWith('/') && !this.rawPath.includes('#') ? normalisePath(this.rawPath) : undefined
    this.path = path ?? ''
    const coding = headers['transfer-encoding']
    if (path === undefined) this.fault = BAD_PATH
    else if (!HOST.test(this.host) || (headers.host === undefined && message.httpVersion === '1.1'))
      this.fault = BAD_HOST
    else if (coding && coding.toLowerCase() !== 'chunked') this.fault = UNKNOWN_CODING
  }

  /** 0 without a body, and `undefined` for one of unstated length. */
  get bodyLength(): number | undefined {
    const { message } = this
    const length = message.headers['content-length']
    if (length !== undefined) return Number(length)
    const hasBody = 'stream' in message ? !message.stream.endAfterHeaders : message.headers['transfer-encoding']
    return hasBody ? undefined : 0
  }

  /** HTTP/2's message would only pass its stream's chunks on. */
  get body(): Readable {
    return 'stream' in this.message ? this.message.stream : this.message
  }

  get hostname(): string {
    this.#hostname ??= this.host.replace(/\.?(:\d*)?$/, '').toLowerCase()
    return this.#hostname
  }

  get id(): string {
    this.#id ??= randomUUID().replaceAll('-', '')
    return this.#id
  }

  get forwardedFor(): string {
    const earlier = this.header('x-forwarded-for')
    const last = this.realIp ?? this.peer
    return earlier ? `${earlier}, ${last}` : last
  }

  get clientIp(): string {
    return this.realIp ?? (this.trusted ? this.#proxies.clientOf(this) : this.peer)
  }
}
