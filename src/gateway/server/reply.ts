import type { ServerResponse } from 'node:http'
import type { Http2ServerResponse, ServerHttp2Stream } from 'node:http2'
import type { Duplex } from 'node:stream'
import type { Route } from '../../config/types.ts'
import { giveBack, JOINED_BYTES } from '../blocks.ts'
import { GRPC_TYPE, grpcCodeIn, problemTrailers } from '../grpc.ts'
import { type HeaderList, HOP_HEADERS, joinRepeats, withoutHeaders } from '../header-list.ts'
import { BAD_ANSWER, NO_ANSWER, type Problem, renderProblem, SLOW_CLIENT } from '../problem.ts'
import type { Recipient, Source } from '../proxy/recipient.ts'
import { type Head, isBodiless, type ResponseHeaders } from '../routing/response-headers.ts'
import { Idle } from './idle.ts'
import type { Inbound } from './inbound.ts'
import { tunnel } from './tunnel.ts'

export type ClientResponse = ServerResponse | Http2ServerResponse

/** What a route says of its responses. */
export interface ReplyRules {
  readonly route: Route
  readonly responseHeaders: ResponseHeaders
}

const DEFAULT_IDLE_MS = 60_000

const hasBody = (method: string, status: number) => method !== 'HEAD' && !isBodiless(status)

/** The response to a client, in either protocol. Whatever is sent after it has ended or failed is dropped. */
export class Reply implements Recipient {
  source: Source | undefined
  /** 0 until it has begun. */
  status = 0
  /** Of a gRPC call that has ended. */
  grpcStatus: number | undefined
  /** Of the body. */
  bytes = 0
  problem: Problem | undefined
  /** All of it was handed to the connection. */
  complete = false
  readonly #request: Inbound
  /** The two protocols' responses agree in all that is used without a check. */
  readonly #response: ServerResponse
  readonly #plan: ReplyRules | undefined
  readonly #server: { readonly draining: boolean }
  #length: number | undefined
  #over = false
  #idle: Idle | undefined

  constructor(request: Inbound, response: ClientResponse, plan: ReplyRules | undefined, server: { draining: boolean }) {
    this.#request = request
    this.#response = response as ServerResponse
    this.#plan = plan
    this.#server = server
  }

  /** Nothing more will reach the client. */
  get isOver(): boolean {
    return this.#over
  }

  /** A body of unstated length ends with the connection. */
  get #unchunked(): boolean {
    const { httpVersion } = this.#request.message
    return httpVersion === '1.0' || (httpVersion === '1.1' && this.#plan?.route.chunked === false)
  }

  /** Tells a client that asked first to send its body. */
  invite(): void {
    if (this.#request.header('expect') && this.#request.message.httpVersion !== '1.0') this.#response.writeContinue()
  }

  begin(head: Head): void {
    if (!this.#writeHead(head, true)) return
    if (this.grpcStatus !== undefined) return this.#finish()
    // Most bodies arrive with their head, and are over before they need a timer.
    process.nextTick(Reply.#stream, this)
  }

  write(chunk: Buffer): boolean {
    if (this.#over) return true
    this.bytes += chunk.length
    this.touch()
    if (this.bytes !== this.#length) return this.#response.write(chunk, giveBack(chunk, this.#request.message.socket))
    this.#finish(chunk)
    return true
  }

  end(trailers?: HeaderList): void {
    if (this.#over) return
    const { isGrpc } = this.#request
    // HTTP/2 throws on a connection's fields, where nothing can catch it.
    const kept = trailers && withoutHeaders(trailers, (name) => HOP_HEADERS.has(name))
    if (kept) this.#response.addTrailers(joinRepeats(kept, isGrpc))
    if (kept && isGrpc) this.grpcStatus = grpcCodeIn(kept)
    this.#finish()
  }

  /** Answers at once, with something of the gateway's own or, if `fromUpstream`, with an answer that was kept. */
  send(status: number, headers: HeaderList, body: Buffer, fromUpstream = false): void {
    const length = isBodiless(status) ? undefined : body.length
    if (!this.#writeHead({ status, headers, length }, fromUpstream)) return
    this.bytes = hasBody(this.#request.method, status) ? body.length : 0
    this.#finish(this.bytes > 0 ? body : undefined)
  }

  fail(problem: Problem): void {
    if (this.#over) return
    this.problem = problem
    if (this.#request.isGrpc) this.#failCall(problemTrailers(problem))
    else if (this.status === 0) {
      const { headers, body } = renderProblem(problem)
      this.send(problem.status, headers, body)
    } else this.drop()
    this.source?.cancel()
  }

  upgrade(head: Head, socket: Duplex): void {
    if (this.#over || !this.#plan) return void socket.destroy()
    this.status = head.status
    this.#over = this.complete = true
    const headers = this.#plan.responseHeaders(this.#request, head, true)
    tunnel(this.#request.message.socket, socket, headers, this.#plan.route.idleMs)
  }

  /** Breaks the response, so that no client can take what it has for the whole. */
  drop(): void {
    const { message, scheme } = this.#request
    this.#over = true
    // Without chunks, an orderly close is the end of the body.
    if (this.status && this.#unchunked && scheme === 'http') message.socket.resetAndDestroy()
    else this.#response.destroy('stream' in message ? new Error('The response was cut short') : undefined)
  }

  /** Something moved, so the exchange is not idle. */
  touch(): void {
    this.#idle?.touch()
  }

  /** The connection has taken all of the response, or has gone. */
  onClose(): void {
    this.#over = true
    this.#idle?.stop()
    if (!this.complete) this.source?.cancel()
  }

  #writeHead(head: Head, fromUpstream: boolean): boolean {
    if (this.#over) return false
    const { message, method, isGrpc } = this.#request
    const { status, length, trailer } = head
    const headers = this.#plan?.responseHeaders(this.#request, head, fromUpstream) ?? [...head.headers]
    // Last, or Node would encode the bytes of a Content-Disposition after it again.
    if (length !== undefined) headers.push('content-length', String(length))
    else if (trailer && hasBody(method, status) && !this.#unchunked) headers.push('trailer', trailer)
    try {
      if ('stream' in message && isGrpc) this.#respondToCall(message.stream, status, headers)
      else if ('stream' in message) this.#response.writeHead(status, joinRepeats(headers))
      else {
        if (length === undefined && this.#unchunked) this.#response.useChunkedEncodingByDefault = false
        if (this.#server.draining) this.#response.shouldKeepAlive = false
        this.#response.writeHead(status, head.statusText, headers)
      }
    } catch {
      this.#refuseHead(fromUpstream)
      return false
    }
    this.status = status
    this.#length = length
    return true
  }

  /** A head that has the call's status must also end the stream. */
  #respondToCall(stream: ServerHttp2Stream, status: number, headers: HeaderList): void {
    const code = grpcCodeIn(headers)
    const fields = Object.assign(joinRepeats(headers, true), { ':status': status })
    if (!stream.closed) stream.respond(fields, code === undefined ? { waitForTrailers: true } : { endStream: true })
    this.grpcStatus = code
  }

  /** A gRPC call can be told why it failed at any point. */
  #failCall(trailers: HeaderList): void {
    if (this.status > 0) {
      this.end(trailers)
      this.complete = false
    } else if (this.#writeHead({ status: 200, headers: ['content-type', GRPC_TYPE, ...trailers] }, false))
      this.#finish()
  }

  /** HTTP/2 is stricter than the upstream's HTTP/1.1, about a status over 599 for one. */
  #refuseHead(fromUpstream: boolean): void {
    if (!fromUpstream) return this.drop()
    for (const name of this.#response.getHeaderNames()) this.#response.removeHeader(name)
    this.fail({ ...BAD_ANSWER, outcome: 'unknown' })
  }

  #finish(chunk?: Buffer): void {
    const response = this.#response
    this.#over = this.complete = true
    if (chunk && chunk.length <= JOINED_BYTES && !('stream' in response)) {
      // `end(chunk)` would add an empty write, and so take the slower way of writing several at once.
      response.socket?.cork()
      response.write(chunk.toString('latin1'), 'latin1')
      response.socket?.uncork()
      response.end()
    } else response.end(chunk, chunk && giveBack(chunk, this.#request.message.socket))
    if (!response.writableFinished) this.#watch()
  }

  static #stream(reply: Reply): void {
    if (reply.#over) return
    // An event stream's client waits for the head. `flushHeaders` would send it as UTF-8.
    if (reply.bytes === 0 && !reply.#request.isGrpc) reply.#response.write('', 'latin1')
    reply.#watch()
    reply.#response.on('drain', () => {
      reply.touch()
      reply.source?.resume()
    })
  }

  #watch(): void {
    this.#idle ??= new Idle(this.#plan?.route.idleMs ?? DEFAULT_IDLE_MS, () => {
      // What is still to be written is waiting for the client.
      const isUnread = this.#response.writableLength > 0
      if (this.#request.isGrpc && !isUnread && !this.#over) return this.fail(NO_ANSWER)
      this.problem ??= isUnread ? SLOW_CLIENT : NO_ANSWER
      this.complete = false
      this.drop()
    }).start()
  }
}
