import { type EventEmitter, once } from 'node:events'
import { createServer, IncomingMessage, type Server, type ServerOptions, ServerResponse, STATUS_CODES } from 'node:http'
import {
  createServer as createHttp2Server,
  type Http2ServerRequest,
  type Http2ServerResponse,
  type ServerHttp2Session,
} from 'node:http2'
import { createServer as createTlsServer, Server as TlsServer } from 'node:https'
import type { AddressInfo, Socket } from 'node:net'
import type { TLSSocket } from 'node:tls'
import { formatAddress } from '../../config/address.ts'
import type { Limits, ListenerConfig } from '../../config/types.ts'
import { GRPC_TYPE, isGrpcType, problemTrailers } from '../grpc.ts'
import { joinRepeats } from '../header-list.ts'
import { HEADERS_TOO_LARGE, MALFORMED, renderProblem, SLOW_CLIENT } from '../problem.ts'
import type { Certificates } from './certificates.ts'
import { type Entrance, handle, LINGER_MS, type Site } from './handler.ts'
import { RawTargetSocket, unmask } from './raw-target.ts'
import { formatHead } from './tunnel.ts'

export interface ListenerSetup {
  readonly config: ListenerConfig
  readonly limits: Limits
  readonly certificates: Certificates | undefined
  readonly site: Site
}

/** The open connections of all listeners. */
export interface Census {
  connections: number
}

/** Requests that one connection may have open: HTTP/2 streams, or pipelined requests. */
const MAX_AT_ONCE = 128
const CHECK_EVERY_MS = 250
/** In MB. Node resets new streams while a connection has more than this to send, as one with slow readers may. */
const SESSION_MEMORY = 128
const STREAM_WINDOW = 65_535
const HTTP2_PREFACE = Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n')
const BACKLOG = 4096

/** Node stops parsing at any `Upgrade`, body or not. Only a WebSocket's is taken up, and others are plain requests. */
class UpgradableMessage extends IncomingMessage {
  declare asksUpgrade: boolean

  get upgrade(): boolean {
    if (!this.asksUpgrade) return false
    const { upgrade, 'content-length': length = '0', 'transfer-encoding': coding } = this.headers
    const websocket = this.method === 'GET' && upgrade?.toLowerCase() === 'websocket' && length === '0' && !coding
    return websocket || this.method === 'CONNECT'
  }

  set upgrade(asked: boolean) {
    this.asksUpgrade = asked
  }
}

/** One address that the gateway serves. It lasts through reloads. */
export class ListeningServer implements Entrance {
  readonly scheme: 'http' | 'https'
  port = 0
  draining = false
  #setup: ListenerSetup
  readonly #server: Server
  readonly #sockets = new Set<Socket>()
  readonly #http1 = new Set<Socket>()
  readonly #sessions = new Set<ServerHttp2Session>()
  readonly #pipelined = new WeakMap<Socket, number>()
  readonly #replaced = new WeakSet<Socket>()
  readonly #serveHttp1: (socket: Socket) => void

  constructor(setup: ListenerSetup, census: Census) {
    const options: ServerOptions = {
      IncomingMessage: UpgradableMessage,
      requestTimeout: 0,
      requireHostHeader: false,
      connectionsCheckingInterval: CHECK_EVERY_MS,
    }
    this.#setup = setup
    this.scheme = setup.certificates ? 'https' : 'http'
    this.#server = setup.certificates ? this.#createTlsServer(options) : createServer(options)
    // Node's HTTP/2 server can fall back to HTTP/1.1, but without its limits. So the protocols part here.
    const arrival = setup.certificates ? 'secureConnection' : 'connection'
    const [parseHttp1] = this.#server.listeners(arrival)
    this.#serveHttp1 = (socket) => parseHttp1?.call(this.#server, track(this.#http1, socket))
    this.#server.removeAllListeners(arrival).on(arrival, (socket: TLSSocket) => {
      if (socket.alpnProtocol === 'h2') this.#serveHttp2(socket)
      else this.#serveHttp1(socket)
    })
    this.#server.maxHeadersCount = 0
    // Node's own, which `close` calls, also cuts a response that has ended but is not yet sent.
    this.#server.closeIdleConnections = () => {}
    this.#server
      .on('connection', (socket) => this.#admit(socket, census))
      .on('request', this.#onRequest)
      .on('checkContinue', this.#onRequest)
      .on('upgrade', (message, socket, head) => this.#onUpgrade(message, socket as Socket, head))
      .on('clientError', (error, socket) => this.#onClientError(error, socket as Socket))
    this.configure(setup)
  }

  get site(): Site {
    return this.#setup.site
  }

  get url(): string {
    return `${this.scheme}://${formatAddress({ host: this.#setup.config.host, port: this.port })}`
  }

  configure(setup: ListenerSetup): void {
    const { headerBytes, headersMs, keepAliveMs } = setup.limits
    this.#setup = setup
    Object.assign(this.#server, {
      maxHeaderSize: headerBytes,
      headersTimeout: headersMs,
      keepAliveTimeout: keepAliveMs,
    })
    if (this.#server instanceof TlsServer && setup.certificates) {
      this.#server.setSecureContext(setup.certificates.fallback)
    }
  }

  async listen(): Promise<void> {
    const { host, port } = this.#setup.config
    await once(this.#server.listen({ host, port, ipv6Only: host.includes(':'), backlog: BACKLOG }), 'listening')
    this.port = (this.#server.address() as AddressInfo).port
    // Running out of file descriptors fails one accept, and must not end the process.
    this.#server.on('error', () => {})
  }

  /** Accepts no more, and gives the requests in flight `drainMs` to finish. */
  async close(drainMs: number): Promise<void> {
    this.draining = true
    const closed = new Promise((resolve) => this.#server.close(resolve))
    for (const session of this.#sessions) session.close()
    // Not at once: a request that is already on its way still gets its answer, with `Connection: close`.
    const sweep = setInterval(() => {
      for (const socket of this.#http1) if (!isAnswering(socket)) socket.destroy()
    }, CHECK_EVERY_MS)
    const limit = setTimeout(() => {
      for (const socket of this.#sockets) {
        // To an HTTP/1.0 client an orderly close is the end of the body.
        if (isAnswering(socket)) socket.resetAndDestroy()
        else socket.destroy()
      }
    }, drainMs)
    await closed
    clearInterval(sweep)
    clearTimeout(limit)
  }

  #admit(socket: Socket, census: Census): void {
    if (census.connections >= this.#setup.limits.connections) return void socket.destroy()
    census.connections++
    socket.on('close', () => census.connections--)
    track(this.#sockets, socket)
  }

  readonly #onRequest = (message: IncomingMessage, response: ServerResponse): void => {
    const { socket } = message
    if (unmask(message)) response.shouldKeepAlive = false
    if (response.socket) return handle(this, message, response)
    // A pipelined request waits for its turn, so that writes keep their order.
    const count = (change: number) => this.#pipelined.set(socket, (this.#pipelined.get(socket) ?? 0) + change)
    if ((count(1).get(socket) as number) > MAX_AT_ONCE) socket.destroy()
    response.once('socket', () => {
      count(-1)
      process.nextTick(() => socket.destroyed || handle(this, message, response))
    })
  }

  #onClientError(error: ParseError, socket: Socket): void {
    if (this.#replaced.has(socket)) return
    if (this.scheme === 'http' && this.#setup.config.http2 && takeForHttp2(error, socket)) {
      this.#replaced.add(socket)
      this.#http1.delete(socket)
      return this.#serveHttp2(socket)
    }
    const mendable = error.code === 'HPE_INVALID_URL' && !isAnswering(socket)
    const standIn = mendable && RawTargetSocket.of(socket, error.rawPacket)
    if (!standIn) return refuse(error, socket)
    this.#replaced.add(socket)
    this.#http1.delete(socket)
    this.#serveHttp1(standIn as unknown as Socket)
  }

  #onUpgrade(message: IncomingMessage, socket: Socket, head: Buffer): void {
    socket.on('error', () => {})
    if (isAnswering(socket)) return void socket.destroy()
    unmask(message)
    const response = new ServerResponse(message)
    response.shouldKeepAlive = false
    response.assignSocket(socket)
    response.on('finish', () => socket.destroySoon())
    socket.on('drain', () => response.emit('drain'))
    socket.on('end', () => socket.destroySoon())
    socket.unshift(head)
    handle(this, message, response, true)
  }

  #createTlsServer(options: ServerOptions): Server {
    return createTlsServer({
      ...options,
      handshakeTimeout: this.#setup.limits.headersMs,
      SNICallback: (name, done) => done(null, this.#setup.certificates?.forName(name)),
      ALPNCallback: ({ protocols }) =>
        [...(this.#setup.config.http2 ? ['h2'] : []), 'http/1.1', 'http/1.0'].find((name) => protocols.includes(name)),
    })
  }

  #serveHttp2(socket: Socket): void {
    const { headerBytes, keepAliveMs } = this.#setup.limits
    // HTTP/2 counts 32 bytes more for each field, and each cookie is one. So its own limits are set out of the way.
    const server = createHttp2Server({
      maxHeaderListPairs: headerBytes,
      maxSessionMemory: SESSION_MEMORY,
      settings: { maxConcurrentStreams: MAX_AT_ONCE, maxHeaderListSize: 10 * headerBytes },
    })
    const onRequest = (message: Http2ServerRequest, response: Http2ServerResponse) => {
      if (sizeOf(message) <= headerBytes) return handle(this, message, response)
      if (isGrpcType(message.headers['content-type'])) {
        const fields = joinRepeats(['content-type', GRPC_TYPE, ...problemTrailers(HEADERS_TOO_LARGE)])
        return void (message.stream.closed || message.stream.respond(fields, { endStream: true }))
      }
      const { headers, body } = renderProblem(HEADERS_TOO_LARGE)
      response.writeHead(HEADERS_TOO_LARGE.status, joinRepeats(headers)).end(body)
    }
    server.on('request', onRequest).on('checkContinue', onRequest)
    server.on('session', (session) => {
      track(this.#sessions, session)
      // Or all of its uploads together would have the window of one.
      session.setLocalWindowSize(MAX_AT_ONCE * STREAM_WINDOW)
      session.setTimeout(keepAliveMs, () => session.close())
      if (this.draining) session.close()
    })
    // Having closed its own side, Node would wait for ever for a client that is not reading.
    socket.on('finish', () => setTimeout(() => socket.destroy(), LINGER_MS).unref())
    server.emit('connection', socket)
  }
}

type ParseError = NodeJS.ErrnoException & { rawPacket?: Buffer; bytesParsed?: number }

/**
 * Without TLS, an HTTP/2 client begins with a preface at which the HTTP/1.1 parser stops. If that is what happened, this
 * takes the connection from the parser, and puts back what was read. Other connections pay nothing for it.
 */
function takeForHttp2({ code, rawPacket, bytesParsed }: ParseError, socket: Socket): boolean {
  const rest = code === 'HPE_PAUSED_H2_UPGRADE' && rawPacket?.subarray(bytesParsed)
  if (!rest || socket.bytesRead !== HTTP2_PREFACE.length + rest.length) return false
  // A listener for data makes the parser let go.
  socket.on('data', () => {}).pause()
  for (const event of ['data', 'end', 'drain', 'timeout']) socket.removeAllListeners(event)
  socket.unshift(Buffer.concat([HTTP2_PREFACE, rest]))
  socket.allowHalfOpen = false
  return true
}

function track<T extends EventEmitter>(open: Set<T>, item: T): T {
  open.add(item)
  return item.on('close', () => open.delete(item))
}

/** As Node counts an HTTP/1.1 head: names and values, with all cookies in one header. */
const sizeOf = ({ rawHeaders }: Http2ServerRequest) =>
  rawHeaders.reduce((bytes, text) => bytes + (text === 'cookie' ? '; '.length : text.length), 0)

const isAnswering = (socket: Socket) => !!(socket as { _httpMessage?: ServerResponse })._httpMessage

/** Answers a request that Node could not parse, or that did not arrive in time. */
function refuse({ code = '' }: NodeJS.ErrnoException, socket: Socket): void {
  const known = { HPE_HEADER_OVERFLOW: HEADERS_TOO_LARGE, ERR_HTTP_REQUEST_TIMEOUT: SLOW_CLIENT }[code]
  const problem = known ?? (code.startsWith('HPE_') ? MALFORMED : undefined)
  if (problem && socket.writable && !isAnswering(socket)) {
    const { headers, body } = renderProblem(problem)
    headers.push('content-length', String(body.length), 'connection', 'close')
    socket.write(Buffer.concat([formatHead(`${problem.status} ${STATUS_CODES[problem.status]}`, headers), body]))
  }
  socket.destroy()
}
