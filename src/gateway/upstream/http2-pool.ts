import { type ClientHttp2Session, connect } from 'node:http2'
import type { Socket } from 'node:net'
import type { TLSSocket } from 'node:tls'
import { systemClock } from '../../base/clock.ts'
import { Timer } from '../../base/timer.ts'
import { timedOut } from '../problem.ts'

/** The server that a pool's connections go to. */
export interface Http2Server {
  readonly scheme: 'http' | 'https'
  readonly keepAliveMs: number
  readonly connectTimeoutMs: number
  dialHttp2(onConnect: () => void): Socket
}

/** A request that holds a place on a connection. One that is not ready yet will make one of these calls. */
export interface Passenger {
  /** The connection has learnt how many streams it may carry, so places are given out again. */
  board(): void
  onNoConnection(error: Error): void
}

/** The least that RFC 9113 recommends servers to allow. */
const ASSUMED_STREAMS = 100
/** Stream numbers are never used again, and end at twice this. */
const LAST_STREAM_ID = 2 ** 30
/** Many requests may wait on one handshake, so it has a limit even where `connectTimeoutMs` sets none. */
const HANDSHAKE_MS = 20_000
/**
 * A connection that has owed an answer for this long, and given none, takes no more requests: its server may have
 * vanished. A ping would tell, but gRPC servers close the connection of a client that pings.
 */
const SILENT_MS = 5000
/** What one response may have on its way, and so the most that a slow client makes us hold. */
const STREAM_WINDOW = 256 * 1024
const CONNECTION_WINDOW = 16 * 1024 * 1024

/** A failure to connect, so another server may take the request. */
const notHttp2 = () =>
  Object.assign(new Error('The upstream does not speak HTTP/2'), { code: 'ERR_NOT_HTTP2', syscall: 'connect' })

export const streamBroke = (why: string) => Object.assign(new Error(why), { code: 'ECONNRESET' })

/** One server's HTTP/2 connections. Another is opened only when those that it has can take no more. */
export class Http2Pool {
  /** As the server said last. */
  maxStreams = ASSUMED_STREAMS
  readonly server: Http2Server
  readonly connections = new Set<Http2Connection>()

  constructor(server: Http2Server) {
    this.server = server
  }

  take(): Http2Connection {
    for (const connection of this.connections) if (connection.hasRoom) return connection
    return new Http2Connection(this)
  }

  /** Closes idle connections now, and busy ones when they are done. */
  close(): void {
    for (const connection of this.connections) connection.retire()
  }
}

export class Http2Connection {
  /** Set once the server has sent its settings. Nothing is sent before, so a failed handshake loses no request. */
  session: ClientHttp2Session | undefined
  /** The server has said that it will not act on any stream past this. */
  lastStreamId = Infinity
  readonly #pool: Http2Pool
  readonly #socket: Socket
  readonly #passengers = new Set<Passenger>()
  /** For the handshake, and then for being idle. */
  readonly #timer = new Timer(this)
  #silentSince = Infinity

  constructor(pool: Http2Pool) {
    const { server } = pool
    this.#pool = pool
    this.#socket = server.dialHttp2(() => this.#greet())
    this.#socket
      .on('error', this.#fail)
      .on('close', () => this.#fail(streamBroke('The upstream closed the connection')))
    this.#closeIn(server.connectTimeoutMs < Infinity ? server.connectTimeoutMs : HANDSHAKE_MS)
    pool.connections.add(this)
  }

  get hasRoom(): boolean {
    if (this.session?.closed || this.session?.destroyed) return false
    return this.#passengers.size < this.#pool.maxStreams && systemClock.now() - this.#silentSince < SILENT_MS
  }

  get isOpen(): boolean {
    return !this.#socket.destroyed
  }

  enter(passenger: Passenger): void {
    if (this.session && this.#passengers.size === 0) this.#timer.clear()
    this.#passengers.add(passenger)
    if (this.#silentSince === Infinity) this.#silentSince = systemClock.now()
  }

  /** The server has answered something. */
  hear(): void {
    this.#silentSince = Infinity
  }

  leave(passenger: Passenger, streamId = 0): void {
    this.#passengers.delete(passenger)
    if (streamId > LAST_STREAM_ID) this.#pool.connections.delete(this)
    this.#rest()
  }

  retire(): void {
    this.#pool.connections.delete(this)
    this.#rest()
  }

  onDue(): void {
    this.#fail(timedOut('The HTTP/2 handshake took too long'))
  }

  #rest(): void {
    if (this.#passengers.size > 0 || !this.isOpen) return
    const isKept = this.#pool.connections.has(this)
    if (!isKept || this.session) this.#closeIn(isKept ? this.#pool.server.keepAliveMs : 0)
  }

  #closeIn(ms: number): void {
    const now = systemClock.now()
    this.#timer.set(systemClock, now + ms, now)
  }

  #greet(): void {
    const socket = this.#socket as TLSSocket
    if (socket.encrypted && socket.alpnProtocol !== 'h2') return this.#fail(notHttp2())
    // The address is never used: the socket is given, and each request names its own authority.
    const session = connect('http://upstream', {
      createConnection: () => socket,
      settings: { enablePush: false, initialWindowSize: STREAM_WINDOW },
      // Past these Node resets streams that have done nothing wrong. Windows and the size of a head are the limits.
      maxSessionMemory: 2 ** 20,
      maxHeaderListPairs: 2 ** 16,
    })
    session.on('error', this.#fail)
    session.on('goaway', (_, lastStreamId) => {
      this.lastStreamId = lastStreamId
      this.retire()
    })
    session.on('remoteSettings', ({ maxConcurrentStreams = Infinity }) => {
      this.#pool.maxStreams = Math.max(1, maxConcurrentStreams)
      if (!this.session && this.isOpen && !session.destroyed) this.#open(session)
    })
  }

  #open(session: ClientHttp2Session): void {
    const waiting = [...this.#passengers]
    this.session = session
    session.setLocalWindowSize(CONNECTION_WINDOW)
    this.#passengers.clear()
    this.hear()
    this.#rest()
    for (const passenger of waiting) passenger.board()
  }

  /** Streams that have begun hear of it from their session. */
  readonly #fail = (error: Error): void => {
    this.#pool.connections.delete(this)
    this.#timer.clear()
    this.session?.destroy()
    this.#socket.destroy()
    if (this.session) return
    // Whatever it has sent was not its settings, which must come first.
    for (const passenger of this.#passengers) passenger.onNoConnection(this.#socket.bytesRead > 0 ? notHttp2() : error)
  }
}
