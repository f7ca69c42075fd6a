import type { IncomingMessage } from 'node:http'
import type { Socket } from 'node:net'
import { Duplex } from 'node:stream'

const RAW_REQUEST_LINE = /^[A-Z-]+ ([!-~\x80-\xff]+) HTTP\/1\.[01]\r\n/
const NOT_ASCII = /[\x80-\xff]/g

/**
 * Node's parser refuses a target with bytes outside ASCII, which curl and older clients send and nginx serves. This
 * stands in for the connection, with those bytes masked, so that Node parses and checks all the rest of the request.
 */
export class RawTargetSocket extends Duplex {
  /** As it was sent. */
  readonly target: string
  readonly #socket: Socket

  /** Nothing, unless the packet that Node refused begins with such a request. */
  static of(socket: Socket, packet: Buffer | undefined): RawTargetSocket | undefined {
    const [line, target] = RAW_REQUEST_LINE.exec(packet?.toString('latin1') ?? '') ?? []
    if (!packet || !line || !target || line === line.replace(NOT_ASCII, '_')) return undefined
    const masked = Buffer.from(line.replace(NOT_ASCII, '_'), 'latin1')
    return new RawTargetSocket(socket, target, Buffer.concat([masked, packet.subarray(line.length)]))
  }

  private constructor(socket: Socket, target: string, first: Buffer) {
    super()
    this.target = target
    this.#socket = socket
    this.push(first)
    // The parser that failed must hear no more.
    for (const event of ['data', 'end', 'timeout']) socket.removeAllListeners(event)
    socket.on('data', (chunk) => this.push(chunk) || socket.pause())
    socket.on('end', () => this.push(null)).on('close', () => this.destroy())
  }

  get remoteAddress(): string | undefined {
    return this.#socket.remoteAddress
  }

  destroySoon(): void {
    // A further request would be given this one's target.
    this.removeAllListeners('data')
    this.end(() => this.destroy())
  }

  resetAndDestroy(): void {
    this.#socket.resetAndDestroy()
  }

  override _read(): void {
    this.#socket.resume()
  }

  override _write(chunk: Buffer, _: string, done: (error?: Error | null) => void): void {
    this.#socket.write(chunk, done)
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#socket.destroy()
    done(error)
  }
}

/** Gives a request its target back. If it needed that, it must be the last on its connection. */
export function unmask(message: IncomingMessage): boolean {
  const socket: unknown = message.socket
  if (!(socket instanceof RawTargetSocket)) return false
  message.url = socket.target
  return true
}
