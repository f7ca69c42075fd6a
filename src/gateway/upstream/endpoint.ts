import { connect as connectTcp, isIP, type OnReadOpts, type Socket } from 'node:net'
import { type ConnectionOptions, connect as connectTls } from 'node:tls'
import { systemClock } from '../../base/clock.ts'
import { Timer } from '../../base/timer.ts'
import type { UpstreamConfig } from '../../config/types.ts'
import { Replica } from '../../engine/replica.ts'
import { timedOut } from '../problem.ts'
import { type Carrier, Connection, type ConnectionOwner } from './connection.ts'
import { Http2Pool, type Http2Server } from './http2-pool.ts'
import { Http2Stream } from './http2-stream.ts'
import { Pool } from './pool.ts'

/** How an upstream's servers are reached. It is read at each use, so a reload can change it. */
export interface Dialling {
  readonly protocol: UpstreamConfig['protocol']
  readonly tls: ConnectionOptions
  readonly connectTimeoutMs: number
  readonly keepAliveMs: number
}

const TCP_KEEP_ALIVE_MS = 60_000

/** One address of one server. */
export class Endpoint extends Replica implements ConnectionOwner, Http2Server {
  /** The `Host` that the server's URL implies. */
  readonly host: string
  readonly #dialling: Dialling
  readonly #address: { path: string } | { host: string; port: number }
  /** The name that its certificate must have, if it speaks TLS. */
  readonly #secureName: string | undefined
  #session: Buffer | undefined
  readonly #pool: Pool<Connection>
  readonly #http2 = new Http2Pool(this)
  /** Those opened since the last `disconnect`. */
  #current = new WeakSet<Connection>()

  /** `address` is what the name in `url` resolved to. */
  constructor(url: string, address: string | undefined, dialling: Dialling) {
    const name = hostnameOf(url)
    super(address && address !== name ? `${url} (${address})` : url)
    this.#dialling = dialling
    this.#pool = new Pool(dialling, systemClock)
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

  get scheme(): 'http' | 'https' {
    return this.#secureName ? 'https' : 'http'
  }

  get keepAliveMs(): number {
    return this.#dialling.keepAliveMs
  }

  get connectTimeoutMs(): number {
    return this.#dialling.connectTimeoutMs
  }

  /** `repeatable`: the request could be sent again if its connection turned out to be closing. */
  take(repeatable: boolean): Carrier {
    if (this.#dialling.protocol === 'http2') return new Http2Stream(this.#http2)
    const idle = this.#pool.take(repeatable)
    if (idle) return idle
    const connection = new Connection(this)
    connection.isLast = !this.#pool.wantsMore
    this.#current.add(connection)
    return connection
  }

  onIdle(connection: Connection, announced: string | undefined): void {
    if (this.#current.has(connection)) this.#pool.put(connection, announced)
    else connection.destroy()
  }

  onDropped(connection: Connection): void {
    this.#pool.drop(connection)
  }

  /** Closes idle connections now, and busy ones when they are done. */
  disconnect(): void {
    this.#current = new WeakSet()
    this.#session = undefined
    this.#pool.close()
    this.#http2.close()
  }

  dialHttp2(onConnect: () => void): Socket {
    return this.dial(undefined, onConnect, 'h2')
  }

  dial(onread: OnReadOpts | undefined, onConnect: () => void, protocol = 'http/1.1'): Socket {
    const { connectTimeoutMs } = this
    const options = { ...this.#address, onread }
    const socket = this.#secureName ? this.#dialTls(this.#secureName, options, protocol) : connectTcp(options)
    const connected = this.#secureName ? 'secureConnect' : 'connect'
    if (connectTimeoutMs < Infinity) {
      const expire = () => socket.destroy(timedOut(`Connecting took over ${connectTimeoutMs} ms`))
      const timer = new Timer({ onDue: expire }, true)
      const cancel = () => timer.clear()
      const now = systemClock.now()
      timer.setLimit(systemClock, now + connectTimeoutMs, now)
      socket.once(connected, cancel).once('close', cancel)
    }
    return socket.setNoDelay(true).setKeepAlive(true, TCP_KEEP_ALIVE_MS).once(connected, onConnect)
  }

  #dialTls(name: string, where: ConnectionOptions, protocol: string): Socket {
    const servername = isIP(name) ? undefined : name
    const options = { servername, ...this.#dialling.tls, ...where, session: this.#session }
    return connectTls({ ...options, ALPNProtocols: [protocol] }).on('session', (session) => {
      this.#session = session
    })
  }
}

/** The name or address in a server's URL. A Unix socket has none. */
export const hostnameOf = (url: string) =>
  url.startsWith('unix:') ? undefined : new URL(url).hostname.replace(/^\[|\]$/g, '')
