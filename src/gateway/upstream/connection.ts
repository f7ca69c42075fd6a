import type { OnReadOpts, Socket } from 'node:net'
import type { Duplex, Readable } from 'node:stream'
import { borrow } from '../blocks.ts'
import { findHeader, type HeaderList } from '../header-list.ts'
import { formatRequestHead, invalidRequest, type OutgoingRequest, writeRequest } from './request-writer.ts'
import { badResponse, type Http1Head, type ParserListener, type RawHead, ResponseParser } from './response-parser.ts'

/** Hears how one request goes. `onUpgrade`, `onComplete`, `onError` or `onRefused` is the last call, unless it aborts first. */
export interface ResponseHandler {
  /** The request is about to leave. */
  onConnect(): void
  onHead(head: RawHead): void
  onUpgrade(head: RawHead, socket: Duplex): void
  /** Returns false to stop reading until `resume`. */
  onData(chunk: Buffer): boolean
  onComplete(trailers: HeaderList): void
  onError(error: Error): void
  /** The server says that it has not acted on the request, and will not. Only HTTP/2 can say so. */
  onRefused(error: Error): void
}

/** What takes one request to a server: an HTTP/1.1 connection, or an HTTP/2 stream. */
export interface Carrier {
  /** The whole request is with the kernel. An answer can come before that. */
  readonly isFlushed: boolean
  send(request: OutgoingRequest, handler: ResponseHandler): void
  resume(): void
  /** Calls no one. Whatever it has not sent yet, it never will. */
  destroy(): void
}

/** Where a connection comes from, and goes back to. */
export interface ConnectionOwner {
  dial(onread: OnReadOpts, onConnect: () => void): Socket
  /** It is ready for another request. `announced` is the response's `Keep-Alive` header, or empty if it only says so. */
  onIdle(connection: Connection, announced: string | undefined): void
  /** It has ended, whether idle or not. */
  onDropped(connection: Connection): void
}

/** All connections read into this and copy out, which costs less than the new buffer that Node takes for each read. */
const READ_BUFFER = Buffer.allocUnsafeSlow(256 * 1024)
/** While a response waits unread, its server's idle time may already be running. */
const MAX_PAUSE_MS = 50

const closedEarly = () => Object.assign(new Error('The upstream closed the connection'), { code: 'ECONNRESET' })

/** One HTTP/1.1 connection to an upstream, which carries one request at a time. */
export class Connection implements Carrier, ParserListener {
  /** Responses that it has carried to their end. */
  answered = 0
  /** The next request is its last. */
  isLast = false
  readonly #owner: ConnectionOwner
  #socket: Socket | undefined
  #handler: ResponseHandler | undefined
  #parser: ResponseParser | undefined
  #head: Http1Head | undefined
  #stream: Readable | undefined
  #asksUpgrade = false
  #upgraded = false
  #written = false
  #pausedAt = Infinity

  constructor(owner: ConnectionOwner) {
    this.#owner = owner
  }

  get isFlushed(): boolean {
    return this.#written && this.#socket?.writableLength === 0
  }

  send(request: OutgoingRequest, handler: ResponseHandler): void {
    const { method, body, upgrade } = request
    // Some servers answer a HEAD with a body, which would be taken for the next response.
    this.isLast ||= method === 'HEAD' || !!upgrade
    this.#handler = handler
    this.#parser = new ResponseParser(this, method === 'HEAD')
    this.#asksUpgrade = !!upgrade
    this.#written = false
    this.#stream = body && !Buffer.isBuffer(body) ? body.on('error', this.#fail) : undefined
    const head = formatRequestHead(request, this.isLast)
    if (!head) return this.#fail(invalidRequest())
    const write = () => {
      handler.onConnect()
      if (this.#handler) writeRequest(this.#socket as Socket, head, request, this.#onWritten)
    }
    if (this.#socket) return write()
    try {
      this.#socket = this.#owner.dial({ buffer: READ_BUFFER, callback: this.#onRead }, write)
      this.#socket.on('end', this.#onEnd).on('error', this.#onBreak)
    } catch (error) {
      this.#fail(error as Error)
    }
  }

  resume(): void {
    this.#socket?.resume()
  }

  destroy(): void {
    this.#handler = this.#parser = undefined
    this.#stream?.destroy()
    this.#socket?.destroy()
  }

  onHead(head: Http1Head): void {
    this.#head = head
    if (head.status !== 101) this.#handler?.onHead(head)
    else if (!this.#asksUpgrade) throw badResponse('it switches protocols unasked')
  }

  onBody(bytes: Buffer): void {
    const chunk = borrow(bytes.length)
    chunk.set(bytes)
    if (this.#handler?.onData(chunk) !== false || this.#parser?.done) return
    this.#pausedAt = Math.min(this.#pausedAt, performance.now())
    this.#socket?.pause()
  }

  readonly #onWritten = (): void => {
    this.#written = true
  }

  readonly #onRead = (length: number): boolean => {
    if (this.#upgraded) return (this.#socket as Socket).push(Buffer.from(READ_BUFFER.subarray(0, length)))
    try {
      const parser = this.#parser
      if (!parser) throw badResponse('nothing was asked')
      const used = parser.read(READ_BUFFER, length)
      if (parser.done) this.#complete(used < length ? READ_BUFFER.subarray(used, length) : undefined)
    } catch (error) {
      this.#onBreak(error as Error)
    }
    return true
  }

  /** `rest` came after the response's end. */
  #complete(rest?: Buffer): void {
    const handler = this.#handler
    if (!handler) return
    const head = this.#head as Http1Head
    const socket = this.#socket as Socket
    const { trailers } = this.#parser as ResponseParser
    this.#handler = this.#parser = undefined
    if (head.status === 101) {
      this.#upgraded = true
      if (rest) socket.push(Buffer.from(rest))
      return handler.onUpgrade(head, socket.off('end', this.#onEnd))
    }
    const waited = this.#pausedAt < Infinity && performance.now() - this.#pausedAt > MAX_PAUSE_MS
    if (head.persistent && !this.isLast && !rest && !waited && this.#written) {
      this.answered++
      this.#pausedAt = Infinity
      this.#stream = undefined
      socket.resume()
      const says = head.connection.includes('keep-alive') ? '' : undefined
      this.#owner.onIdle(this, findHeader(head.fields, 'keep-alive') ?? says)
    } else this.destroy()
    handler.onComplete(trailers)
  }

  readonly #onEnd = (): void => {
    if (!this.#parser?.awaitsClose || wasReset(this.#socket as Socket)) return this.#onBreak(closedEarly())
    this.isLast = true
    this.#complete()
  }

  readonly #onBreak = (error: Error): void => {
    this.#owner.onDropped(this)
    this.#fail(error)
  }

  readonly #fail = (error: Error): void => {
    const handler = this.#handler
    this.destroy()
    handler?.onError(error)
  }
}

/**
 * When a reset arrives with the last bytes, Node reports an orderly end. But a TCP socket that was reset has lost its
 * peer, and one that was closed has not. Node remembers the answer, so nothing may have asked before.
 */
const wasReset = (socket: Socket) => socket.localPort !== undefined && socket.remoteAddress === undefined
