import { type ClientHttp2Session, type ClientHttp2Stream, constants, type IncomingHttpHeaders } from 'node:http2'
import { addAbortSignal, Readable } from 'node:stream'
import { systemClock } from '../../base/clock.ts'
import { Timer } from '../../base/timer.ts'
import { GRPC_STATUS } from '../../failures/grpc-status.ts'
import { isGrpcType } from '../grpc.ts'
import { findHeader, type HeaderList, joinRepeats } from '../header-list.ts'
import type { Carrier, ResponseHandler } from './connection.ts'
import { type Http2Connection, type Http2Pool, type Passenger, streamBroke } from './http2-pool.ts'
import { invalidRequest, isSendable, type OutgoingRequest } from './request-writer.ts'
import type { RawHead } from './response-parser.ts'

/**
 * Some gRPC servers refuse a call with a head and then trailers, and not with trailers alone. So a head waits this long
 * for what follows it, while the call can still go to another server.
 */
const HEAD_HOLD_MS = 20

const ABORTED = AbortSignal.abort()

/** One request on one of a server's HTTP/2 connections. */
export class Http2Stream implements Carrier, Passenger {
  /** Node does not tell when a stream's bytes have left. */
  readonly isFlushed = false
  readonly #pool: Http2Pool
  #request!: OutgoingRequest
  /** Set until the request is over. */
  #handler: ResponseHandler | undefined
  #connection: Http2Connection | undefined
  #stream: ClientHttp2Stream | undefined
  #error: NodeJS.ErrnoException | undefined
  #isAnswered = false
  #held: { readonly head: RawHead; readonly timer: Timer } | undefined
  #trailers: HeaderList = []

  constructor(pool: Http2Pool) {
    this.#pool = pool
  }

  send(request: OutgoingRequest, handler: ResponseHandler): void {
    this.#request = request
    this.#handler = handler
    if (request.body instanceof Readable) request.body.on('error', (error) => this.#fail(error))
    if (isSendable(request)) this.board()
    else this.#fail(invalidRequest())
  }

  board(): void {
    if (!this.#handler) return
    try {
      this.#connection = this.#pool.take()
    } catch (error) {
      return this.#fail(error as Error)
    }
    this.#connection.enter(this)
    if (this.#connection.session) this.#open(this.#connection.session)
  }

  onNoConnection(error: Error): void {
    this.#fail(error)
  }

  resume(): void {
    this.#stream?.resume()
  }

  destroy(): void {
    // `close` would end the body first, and the server would take part of an upload for the whole.
    if (this.#stream && !this.#stream.closed) addAbortSignal(ABORTED, this.#stream)
    this.#leave()
  }

  /** A head has been held for long enough. */
  onDue(): void {
    this.#release()
  }

  #open(session: ClientHttp2Session): void {
    const { method, path, headers, body } = this.#request
    // The value of `host`, which comes first, becomes that of `:authority`.
    const pseudo = [':method', method, ':scheme', this.#pool.server.scheme, ':path', path, ':authority']
    const fields = joinRepeats(pseudo.concat(headers.slice(1)), true)
    let stream: ClientHttp2Stream
    try {
      stream = this.#stream = session.request(fields, { endStream: !body })
    } catch {
      return this.#fail(invalidRequest())
    }
    stream.on('response', this.#onResponse as () => void).on('trailers', this.#onTrailers as () => void)
    stream.on('error', this.#onError).on('close', this.#onClose)
    // 'end' follows a reset with no error code too, and never comes if the connection closes before a slow client has
    // read the rest. Only this moment tells that the server has sent the whole response.
    stream.push = (chunk) => {
      if (chunk === null) process.nextTick(stream.closed ? this.#dispose : this.#complete)
      return Readable.prototype.push.call(stream, chunk)
    }
    this.#handler?.onConnect()
    if (!body || !this.#handler) return
    if (body instanceof Readable) body.pipe(stream)
    else stream.end(body)
  }

  readonly #onResponse = (headers: IncomingHttpHeaders, _flags: number, raw: HeaderList): void => {
    const stream = this.#stream as ClientHttp2Stream
    const isGrpc = isGrpcType(headers['content-type'])
    const stated = headers['content-length']
    // A response of stated length is taken to be over with its last byte, which would lose its trailers.
    const length = stated === undefined || isGrpc || headers.trailer ? undefined : Number(stated)
    const head = { status: Number(headers[':status']), reason: '', fields: raw.slice(2), length, connection: '' }
    this.#isAnswered = true
    this.#connection?.hear()
    stream.on('data', this.#onData)
    if (!this.#handler) return
    if (!isGrpc || !stream.writableEnded || findHeader(raw, GRPC_STATUS)) return this.#handler.onHead(head)
    const now = systemClock.now()
    this.#held = { head, timer: new Timer(this) }
    this.#held.timer.set(systemClock, now + HEAD_HOLD_MS, now)
  }

  #release(trailers?: HeaderList): void {
    const held = this.#held
    if (!held) return
    this.#held = undefined
    held.timer.clear()
    this.#handler?.onHead({ ...held.head, trailers })
  }

  readonly #onData = (chunk: Buffer): void => {
    this.#release()
    this.#connection?.hear()
    if (this.#handler?.onData(chunk) === false) this.#stream?.pause()
  }

  readonly #onTrailers = (_headers: IncomingHttpHeaders, _flags: number, raw: HeaderList): void => {
    this.#trailers = raw
  }

  readonly #complete = (): void => {
    const stream = this.#stream as ClientHttp2Stream
    // What is left is within one window. Reading it sends it to `onData`.
    while (this.#handler && stream.readableLength > 0 && stream.read() !== null);
    this.#release(this.#trailers)
    const handler = this.#handler
    if (!handler) return
    if (stream.writableFinished) {
      stream.resume()
      this.#leave()
    } else this.destroy()
    handler.onComplete(this.#trailers)
  }

  /** After a reset with no error code, Node would wait for ever to send the rest of the request. */
  readonly #dispose = (): void => {
    this.#stream?.destroy()
  }

  readonly #onError = (error: Error): void => {
    this.#error = error
  }

  readonly #onClose = (): void => {
    const handler = this.#handler
    if (!handler) return
    const { id = 0, rstCode } = this.#stream as ClientHttp2Stream
    // An error of the whole session sets `rstCode` too, on streams that were acted on.
    const isReset = this.#error?.code === 'ERR_HTTP2_STREAM_ERROR'
    const isRefused =
      (isReset && rstCode === constants.NGHTTP2_REFUSED_STREAM) ||
      id > (this.#connection as Http2Connection).lastStreamId
    const error = streamBroke(this.#error?.message ?? 'The upstream closed the stream')
    this.#leave()
    if (isRefused && !this.#isAnswered) handler.onRefused(error)
    else handler.onError(error)
  }

  #fail(error: Error): void {
    const handler = this.#handler
    this.destroy()
    handler?.onError(error)
  }

  #leave(): void {
    const { body } = this.#request
    this.#handler = undefined
    this.#held?.timer.clear()
    this.#connection?.leave(this, this.#stream?.id)
    this.#connection = undefined
    if (body instanceof Readable) body.destroy()
  }
}
