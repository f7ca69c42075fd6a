import { connect as connectTcp, isIP, type Socket } from 'node:net'
import { type ConnectionOptions, connect as connectTls } from 'node:tls'
import { Client } from 'undici'
import { Replica } from '../../engine/replica.ts'
import { timedOut } from '../problem.ts'

/** How an upstream's servers are reached. It is read for each new connection, so a reload can change it. */
export interface Dialling {
  readonly tls: ConnectionOptions
  readonly connectTimeoutMs: number
}

const noop = () => {}
const MAX_HEAD_BYTES = 64 * 1024
/** All plain connections read into this and copy out, which costs less than the new buffer that Node takes for each read. */
const READ_BUFFER = Buffer.allocUnsafeSlow(256 * 1024)
const TCP_KEEP_ALIVE_MS = 60_000

/** One connection, which undici opens when it is needed and again after it has closed. */
export class Connection {
  readonly client: Client
  readonly generation: number
  socket: Socket | undefined

  constructor(endpoint: Endpoint, generation: number) {
    this.generation = generation
    // The endpoint does the connecting, TLS included, so this origin is never used.
    this.client = new Client('http://upstream', {
      headersTimeout: 0,
      bodyTimeout: 0,
      maxHeaderSize: MAX_HEAD_BYTES,
      connect: (_, done) => {
        // Told of the error, undici would connect again for ever if it were about a certificate's name.
        this.socket = endpoint.dial((error, socket) => (error ? this.client.destroy(error, noop) : done(null, socket)))
      },
    })
  }

  /** Whatever it has not sent yet, it never will. */
  destroy(): void {
    this.client.destroy(null, noop)
    this.socket?.destroy()
  }
}

/**
 * One address of one server. It keeps its own stack of idle connections, since undici's pool searches all of them for
 * each request and cannot give up one that is still connecting.
 */
export class Endpoint extends Replica {
  /** The `Host` that the server's URL implies. */
  readonly host: string
  readonly #dialling: Dialling
  readonly #address: { path: string } | { host: string; port: number }
  /** The name that its certificate must have, if it speaks TLS. */
  readonly #secureName: string | undefined
  #session: Buffer | undefined
  #idle: Connection[] = []
  #generation = 0

  /** `address` is what the name in `url` resolved to. */
  constructor(url: string, address: string | undefined, dialling: Dialling) {
    const name = hostnameOf(url)
    super(address && address !== name ? `${url} (${address})` : url)
    this.#dialling = dialling
    if (name === undefined) {
      this.host = 'localhost'
      this.#address = { path: url.slice('unix:'.length) }
      return
    }
    const { protocol, host, port } = new URL(url)
    this.host = host
    this.#secureName = protocol === 'https:' ? name : undefined
    this.#address = { host: address ?? name, port: Number(port || (this.#secureName ? 443 : 80)) }
  }

  take(): Connection {
    return this.#idle.pop() ?? new Connection(this, this.#generation)
  }

  giveBack(connection: Connection): void {
    if (connection.generation === this.#generation) this.#idle.push(connection)
    else connection.client.close(noop)
  }

  /** Closes idle connections now, and busy ones when they are done. */
  disconnect(): void {
    this.#generation++
    this.#session = undefined
    for (const connection of this.#idle.splice(0)) this.giveBack(connection)
  }

  dial(done: (error: Error | undefined, socket: Socket) => void): Socket {
    const { connectTimeoutMs } = this.#dialling
    const socket = this.#secureName ? this.#dialTls(this.#secureName) : this.#dialTcp()
    const expire = () => socket.destroy(timedOut(`Connecting took over ${connectTimeoutMs} ms`))
    const timer = connectTimeoutMs < Infinity ? setTimeout(expire, connectTimeoutMs).unref() : undefined
    let settled = false
    const settle = (error?: Error) => {
      if (settled) return
      settled = true
      clearTimeout(timer)
      done(error, socket)
    }
    socket.setNoDelay(true).setKeepAlive(true, TCP_KEEP_ALIVE_MS)
    return socket.once(this.#secureName ? 'secureConnect' : 'connect', settle).on('error', settle)
  }

  #dialTcp(): Socket {
    const callback = (length: number) => socket.push(Buffer.from(READ_BUFFER.subarray(0, length)))
    const socket: Socket = connectTcp({ ...this.#address, onread: { buffer: READ_BUFFER, callback } })
    return socket
  }

  #dialTls(name: string): Socket {
    const servername = isIP(name) ? undefined : name
    const options = { servername, ...this.#dialling.tls, ...this.#address, session: this.#session }
    return connectTls({ ...options, ALPNProtocols: ['http/1.1'] }).on('session', (session) => {
      this.#session = session
    })
  }
}

/** The name or address in a server's URL. A Unix socket has none. */
export const hostnameOf = (url: string) =>
  url.startsWith('unix:') ? undefined : new URL(url).hostname.replace(/^\[|\]$/g, '')
