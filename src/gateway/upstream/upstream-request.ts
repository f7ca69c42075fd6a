import type { Duplex } from 'node:stream'
import type { Dispatcher } from 'undici'
import { Timer } from '../../base/timer.ts'
import type { HeaderList } from '../header-list.ts'
import { connectionProblem } from '../problem.ts'
import type { Exchange } from '../proxy/exchange.ts'
import type { Recipient } from '../proxy/recipient.ts'
import type { Outbound, Sender } from '../proxy/transport.ts'
import { type Head, isBodiless, readHead, toStrings } from '../routing/response-headers.ts'
import type { Connection, Endpoint } from './endpoint.ts'

/** How much of an answer is read while no one takes it. A small one that is dropped leaves its connection usable. */
const HELD_BYTES = 64 * 1024
const DRAIN_MS = 1000

/** One request on one connection to an upstream. */
export class UpstreamRequest implements Outbound, Dispatcher.DispatchHandler {
  readonly #timer = new Timer(this)
  head: Head | undefined
  readonly #exchange: Exchange
  readonly #endpoint: Endpoint
  readonly #sender: Sender
  /** Set until the request is over. */
  #connection: Connection | undefined
  #abort: ((error: Error) => void) | undefined
  #resume: (() => void) | undefined
  #recipient: Recipient | undefined
  #held: Buffer[] | undefined
  #heldBytes = 0
  #discarded = false
  #written = false
  #trailers: HeaderList | undefined
  #error: Error | undefined
  #upgraded: Duplex | undefined

  constructor(exchange: Exchange, endpoint: Endpoint, sender: Sender) {
    this.#exchange = exchange
    this.#endpoint = endpoint
    this.#sender = sender
  }

  get unsent(): boolean {
    return !this.#abort
  }

  get isOpen(): boolean {
    return !!this.#connection
  }

  get isFlushed(): boolean {
    return this.#written && this.#connection?.socket?.writableLength === 0
  }

  start(attemptHeaders: HeaderList): void {
    const { request, target, host, upload, websocket } = this.#exchange
    const headers = ['host', host || this.#endpoint.host, ...this.#exchange.headers, ...attemptHeaders]
    const body = upload?.body()
    if (upload?.length !== undefined) headers.push('content-length', String(upload.length))
    // The endpoint chooses the real `servername`. Any here saves undici from working one out of `Host`.
    const upgrade = websocket ? 'websocket' : null
    const options = { method: request.method, path: target, headers, body, upgrade, servername: 'upstream' }
    this.#connection = this.#endpoint.take()
    this.#connection.client.dispatch(options, this)
  }

  deliver(recipient: Recipient): void {
    const head = this.head as Head
    if (this.#upgraded) return recipient.upgrade ? recipient.upgrade(head, this.#upgraded) : this.discard()
    if (this.#error) return recipient.fail(connectionProblem(this.#error, 'unknown'))
    const over = !this.#connection
    this.#recipient = recipient
    recipient.begin(head)
    for (const chunk of this.#held ?? []) recipient.write(chunk)
    if (over) recipient.end(this.#trailers)
    // undici has one parser running at a time, and this may be inside another's callback.
    else if (this.#held) process.nextTick(() => this.resume())
    this.#held = undefined
  }

  resume(): void {
    if (this.#connection) this.#resume?.()
  }

  discard(): void {
    this.#discarded = true
    this.#held = undefined
    this.#upgraded?.destroy()
    if (this.#heldBytes > HELD_BYTES) this.abort()
    if (!this.#connection) return
    const { clock } = this.#exchange.plan.settings
    const now = clock.now()
    this.#timer.set(clock, now + DRAIN_MS, now)
  }

  abort(): void {
    const connection = this.#end()
    if (connection && this.#abort) this.#abort(new Error('The gateway gave up the request'))
    else connection?.destroy()
  }

  /** A discarded answer has had long enough to drain. */
  onDue(): void {
    this.abort()
  }

  onConnect(abort: (error?: Error) => void): void {
    // undici queues a request again if its connection is closed in certain ways. Repeating is for the engine to decide.
    if (this.#abort) return abort(Object.assign(new Error('The connection closed'), { code: 'ECONNRESET' }))
    this.#abort = abort
    this.#sender.onSent()
  }

  onRequestSent(): void {
    this.#written = true
  }

  onHeaders(status: number, raw: Buffer[], resume: () => void, statusText: string): boolean {
    if (status < 200) return true
    this.#resume = resume
    this.#begin(readHead(status, raw, statusText))
    return true
  }

  onUpgrade(status: number, raw: Buffer[] | string[] | null, socket: Duplex): void {
    this.#end()
    this.#upgraded = socket
    this.#begin(readHead(status, raw as Buffer[]))
  }

  onData(chunk: Buffer): boolean {
    if (this.#recipient) return this.#recipient.write(chunk)
    this.#heldBytes += chunk.length
    const fits = this.#heldBytes <= HELD_BYTES
    if (!this.#discarded) {
      this.#held ??= []
      this.#held.push(chunk)
    } else if (!fits) this.abort()
    return fits
  }

  onComplete(trailers: string[] | null): void {
    // undici takes a reset for the end of a body that has no stated length.
    const reset = this.head?.length === undefined && this.#connection?.socket?.errored
    if (reset) return this.onError(reset)
    const connection = this.#end()
    if (!connection) return
    this.#endpoint.giveBack(connection)
    if (trailers?.length) this.#trailers = toStrings(trailers as unknown as Buffer[])
    this.#recipient?.end(this.#trailers)
  }

  onError(error: Error): void {
    if (!this.#end()) return
    // undici misses the body of a 304 that states a length, as it may.
    if (this.head && isBodiless(this.head.status)) return this.#recipient?.end()
    this.#error = error
    if (this.head) this.#recipient?.fail(connectionProblem(error, 'unknown'))
    else this.#sender.onFailure(error)
  }

  #begin(head: Head): void {
    this.head = head
    this.#sender.onHead(head)
  }

  #end(): Connection | undefined {
    const connection = this.#connection
    this.#connection = undefined
    this.#timer.clear()
    return connection
  }
}
