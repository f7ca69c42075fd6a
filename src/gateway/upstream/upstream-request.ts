import type { Duplex } from 'node:stream'
import { Timer } from '../../base/timer.ts'
import type { Attempt } from '../../engine/work.ts'
import { requestSafety } from '../../http/outgoing.ts'
import type { HeaderList } from '../header-list.ts'
import { connectionProblem } from '../problem.ts'
import type { Exchange } from '../proxy/exchange.ts'
import type { Recipient } from '../proxy/recipient.ts'
import type { Outbound, Sender } from '../proxy/transport.ts'
import { type Head, readHead } from '../routing/response-headers.ts'
import type { Carrier, ResponseHandler } from './connection.ts'
import type { Endpoint } from './endpoint.ts'
import type { RawHead } from './response-parser.ts'

/** How much of an answer is read while no one takes it. A small one that is dropped leaves its connection usable. */
const HELD_BYTES = 64 * 1024
const DRAIN_MS = 1000

/** One request to one of an upstream's servers, in either protocol. */
export class UpstreamRequest implements Outbound, ResponseHandler {
  readonly #timer = new Timer(this)
  head: Head | undefined
  unsent = true
  readonly #exchange: Exchange
  readonly #attempt: Attempt<Outbound>
  readonly #sender: Sender
  /** Set until the request is over. */
  #connection: Carrier | undefined
  #attemptHeaders: HeaderList = []
  #wasRefused = false
  #recipient: Recipient | undefined
  #held: Buffer[] | undefined
  #heldBytes = 0
  #discarded = false
  #error: Error | undefined
  #upgraded: Duplex | undefined

  constructor(exchange: Exchange, attempt: Attempt<Outbound>, sender: Sender) {
    this.#exchange = exchange
    this.#attempt = attempt
    this.#sender = sender
  }

  get isOpen(): boolean {
    return !!this.#connection
  }

  get isFlushed(): boolean {
    return !!this.#connection?.isFlushed
  }

  start(attemptHeaders: HeaderList): void {
    const { request, plan, target, host, upload, websocket } = this.#exchange
    const endpoint = this.#attempt.replica as Endpoint
    const headers = ['host', host || endpoint.host, ...this.#exchange.headers, ...attemptHeaders]
    const body = upload?.body()
    // A gRPC server would take a length for metadata, which it may pass on with calls of its own.
    if (upload?.length !== undefined && !request.isGrpc) headers.push('content-length', String(upload.length))
    const { method } = request
    const repeatable = !upload && plan.route.attempts !== 1 && requestSafety(method, false) === 'safe'
    this.#attemptHeaders = attemptHeaders
    this.#connection = endpoint.take(repeatable)
    this.#connection.send({ method, path: target, headers, body, upgrade: websocket ? 'websocket' : undefined }, this)
  }

  deliver(recipient: Recipient): void {
    const head = this.head as Head
    if (this.#upgraded) return recipient.upgrade ? recipient.upgrade(head, this.#upgraded) : this.discard()
    if (this.#error) return recipient.fail(connectionProblem(this.#error, 'unknown'))
    const over = !this.#connection
    this.#recipient = recipient
    recipient.begin(head)
    let wantsMore = true
    for (const chunk of this.#held ?? []) wantsMore = recipient.write(chunk)
    if (over) recipient.end(head.trailers)
    else if (wantsMore && this.#held) this.resume()
    this.#held = undefined
  }

  resume(): void {
    this.#connection?.resume()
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
    this.#end()?.destroy()
  }

  /** A discarded answer has had long enough to drain. */
  onDue(): void {
    this.abort()
  }

  onConnect(): void {
    this.unsent = false
    this.#sender.onSent()
  }

  onHead(raw: RawHead): void {
    this.head = readHead(raw)
    this.#sender.onHead(this.head)
  }

  onUpgrade(raw: RawHead, socket: Duplex): void {
    this.#end()
    this.#upgraded = socket
    this.onHead(raw)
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

  onComplete(trailers: HeaderList): void {
    this.#end()
    const head = this.head as Head
    if (trailers.length > 0) head.trailers ??= trailers
    this.#recipient?.end(head.trailers)
  }

  onError(error: Error): void {
    this.#end()
    this.#error = error
    if (this.head) this.#recipient?.fail(connectionProblem(error, 'unknown'))
    else this.#sender.onFailure(error)
  }

  /** A healthy server refuses what crosses its GOAWAY, so the first refusal costs no attempt and counts against no one. */
  onRefused(error: Error): void {
    const { upload } = this.#exchange
    this.unsent = true
    if (this.#wasRefused || this.#attempt.abandoned || upload?.replayable === false) return this.onError(error)
    this.#wasRefused = true
    if (upload?.complete === false) upload.hold()
    this.start(this.#attemptHeaders)
  }

  #end(): Carrier | undefined {
    const connection = this.#connection
    this.#connection = undefined
    this.#timer.clear()
    return connection
  }
}
