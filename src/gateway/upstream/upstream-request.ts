import type { Duplex } from 'node:stream'
import type { Dispatcher } from 'undici'
import { Timer } from '../../base/timer.ts'
import type { Attempt } from '../../engine/attempt.ts'
import type { HeaderList } from '../header-list.ts'
import { connectionProblem, timedOut } from '../problem.ts'
import type { Recipient } from '../proxy/recipient.ts'
import { type Head, isBodiless, readHead, toStrings } from '../routing/response-headers.ts'
import type { Connection, Endpoint } from './endpoint.ts'

/** Hears how a trip goes until its answer begins. It gets exactly one of the last two calls, unless it aborts. */
export interface Sender {
  onSent(trip: UpstreamRequest): void
  onHead(trip: UpstreamRequest, head: Head): void
  onFailure(trip: UpstreamRequest, error: Error): void
}

/** How much of an answer is read while no one takes it. A small one that is dropped leaves its connection usable. */
const HELD_BYTES = 64 * 1024
const DRAIN_MS = 1000

/** One request on one connection to an upstream. Its answer waits here until it is delivered or discarded. */
export class UpstreamRequest implements Dispatcher.DispatchHandler {
  readonly #timer = new Timer(this)
  readonly attempt: Attempt<UpstreamRequest>
  head: Head | undefined
  readonly #sender: Sender
  /** Set until the trip is over. */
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

  constructor(attempt: Attempt<UpstreamRequest>, sender: Sender) {
    this.attempt = attempt
    this.#sender = sender
  }

  get isOpen(): boolean {
    return !!this.#connection
  }

  /** The whole request is with the kernel. An answer can come before that. */
  get isFlushed(): boolean {
    return this.#written && this.#connection?.socket?.writableLength === 0
  }

  start(request: Dispatcher.DispatchOptions): void {
    this.attempt.unsent = true
    this.#connection = (this.attempt.replica as Endpoint).take()
    this.#connection.client.dispatch(request, this)
  }

  /** Passes on the answer, which has begun: what is held at once, and the rest as it comes. */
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
    else if (this.#connection) this.expireIn(DRAIN_MS)
  }

  /** Closes the connection, and calls no one. */
  abort(): void {
    const connection = this.#end()
    if (connection && this.#abort) this.#abort(new Error('The gateway gave up the request'))
    else connection?.destroy()
  }

  expireIn(ms: number): void {
    const { clock } = this.attempt
    const now = clock.now()
    this.#timer.set(clock, now + ms, now)
  }

  onDue(): void {
    this.abort()
    if (!this.head) this.#sender.onFailure(this, timedOut('The upstream did not answer'))
  }

  onConnect(abort: (error?: Error) => void): void {
    // undici queues a request again if its connection is closed in certain ways. Repeating is for the engine to decide.
    if (this.#abort) return abort(Object.assign(new Error('The connection closed'), { code: 'ECONNRESET' }))
    this.#abort = abort
    this.attempt.unsent = false
    this.#sender.onSent(this)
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
    ;(this.attempt.replica as Endpoint).giveBack(connection)
    if (trailers?.length) this.#trailers = toStrings(trailers as unknown as Buffer[])
    this.#recipient?.end(this.#trailers)
  }

  onError(error: Error): void {
    if (!this.#end()) return
    // undici misses the body of a 304 that states a length, as it may.
    if (this.head && isBodiless(this.head.status)) return this.#recipient?.end()
    this.#error = error
    if (this.head) this.#recipient?.fail(connectionProblem(error, 'unknown'))
    else this.#sender.onFailure(this, error)
  }

  #begin(head: Head): void {
    this.#timer.clear()
    this.head = head
    this.attempt.status = head.status
    this.#sender.onHead(this, head)
  }

  #end(): Connection | undefined {
    const connection = this.#connection
    this.#connection = undefined
    this.#timer.clear()
    return connection
  }
}
