import { connect as connectTcp, isIP, type OnReadOpts, type Socket } from 'node:net'
import { type ConnectionOptions, connect as connectTls } from 'node:tls'
import { systemClock } from '../../base/clock.ts'
import { Timer } from '../../base/timer.ts'
import { Replica } from '../../engine/replica.ts'
import { timedOut } from '../problem.ts'
import { Connection, type ConnectionOwner } from './connection.ts'
import { Pool } from './pool.ts'

/** How an upstream's servers are reached. It is read at each use, so a reload can change it. */
export interface Dialling {
  readonly tls: ConnectionOptions
  readonly connectTimeoutMs: number
  readonly keepAliveMs: number
}

const TCP_KEEP_ALIVE_MS = 60_000

/** One address of one server. */
export class Endpoint extends Replica implements ConnectionOwner {
  /** The `Host` that the server's URL implies. */
  readonly host: string
  readonly #dialling: Dialling
  readonly #address: { path: string } | { host: string; port: number }
  /** The name that its certificate must have, if it speaks TLS. */
  readonly #secureName: string | undefined
  #session: Buffer | undefined
  readonly #pool: Pool<Connection>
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

  /** `repeatable`: the request could be sent again if its connection turned out to be closing. */
  take(repeatable: boolean): Connection {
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
  }

  dial(onread: OnReadOpts, onConnect: () => void): Socket {
    const { connectTimeoutMs } = this.#dialling
    const options = { ...this.#address, onread }
    const socket = this.#secureName ? this.#dialTls(this.#secureName, options) : connectTcp(options)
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

  #dialTls(name: string, where: ConnectionOptions): Socket {
    const servername = isIP(name) ? undefined : name
    const options = { servername, ...this.#dialling.tls, ...where, session: this.#session }
    return connectTls({ ...options, ALPNProtocols: ['http/1.1'] }).on('session', (session) => {
      this.#session = session
    })
  }
}

/** The name or address in a server's URL. A Unix socket has none. */
export const hostnameOf = (url: string) =>
  url.startsWith('unix:') ? undefined : new URL(url).hostname.replace(/^\[|\]$/g, '')
