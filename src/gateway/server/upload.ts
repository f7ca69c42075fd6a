import { Readable } from 'node:stream'
import { setImmediate as nextTurn } from 'node:timers/promises'
import type { Route } from '../../config/types.ts'
import { OVERLOADED, RETRY_AFTER } from '../../http/headers.ts'
import { BODY_TOO_LARGE, type Problem, SLOW_CLIENT, timedOut } from '../problem.ts'
import { BodyFile } from './body-file.ts'
import { Idle } from './idle.ts'
import type { Inbound } from './inbound.ts'
import type { Reply } from './reply.ts'
import { Spool } from './spool.ts'

/** The memory that all requests share for bodies that may be sent again. */
export interface ReplayRoom {
  eachBytes: number
  totalBytes: number
  usedBytes: number
}

/** What keeping a chunk costs beyond its bytes, so that a body sent a byte at a time cannot outgrow the limits. */
const CHUNK_OVERHEAD = 256
/** A larger body leaves in pieces, since joining them would copy it. */
const JOINED_BYTES = 64 * 1024
/** A gathered body this small costs no more than its connection does, so large ones cannot crowd it out. */
const ALWAYS_GATHERED_BYTES = 16 * 1024

const TOO_MANY_BODIES: Problem = {
  status: 503,
  error: 'proxy_internal_response',
  detail: 'The gateway is holding too many request bodies to take this one.',
  reason: 'overloaded',
  outcome: 'not-sent',
  headers: [RETRY_AFTER, '1', OVERLOADED, 'true'],
}

const noRoom = ({ code }: NodeJS.ErrnoException): Problem => ({
  status: 500,
  error: 'proxy_internal_error',
  detail: `The request body could not be written to a temporary file (${code}).`,
})

/**
 * A request's body. One of a small, stated length is gathered before any upstream hears of it. Any other streams, read
 * only while an attempt is connected, and a copy is kept for as long as it fits. With `bufferRequests` every
 * body is gathered, and one that does not fit streams from a file.
 */
export class Upload {
  /** It has all been received and, if it is in a file, read from there. */
  complete = false
  /** Called when it has. */
  onComplete: (() => void) | undefined
  /** As stated, or as counted once it has all been received. */
  length: number | undefined
  readonly #message: Readable
  readonly #isGrpc: boolean
  readonly #reply: Reply
  readonly #room: ReplayRoom
  readonly #idle: Idle
  #maxBytes: number
  #received = 0
  /** Absent once a byte has gone by without being kept. */
  #kept: Spool | undefined = new Spool()
  #charged = 0
  #keeping: boolean
  #mustKeep = false
  #buffers: boolean
  #file: BodyFile | undefined
  #onReady: (() => void) | undefined
  /** The stream of the current attempt. It becomes the sink when the attempt has connected and begins to read. */
  #offered: Readable | undefined
  #sink: Readable | undefined

  constructor(request: Inbound, reply: Reply, route: Route, room: ReplayRoom) {
    this.length = request.bodyLength
    this.#message = request.body
    this.#isGrpc = request.isGrpc
    this.#reply = reply
    this.#room = room
    this.#maxBytes = route.maxBodyBytes ?? Infinity
    this.#keeping = (this.length ?? 0) <= room.eachBytes
    this.#buffers = route.bufferRequests
    this.#idle = new Idle(route.idleMs, () => {
      // A response that has begun watches both directions, and either may be silent while the other moves.
      if (reply.status) return
      if (this.#message.readableEnded || this.#message.isPaused())
        this.#sink?.destroy(timedOut('The upstream stopped reading the request'))
      else reply.fail(SLOW_CLIENT)
    })
  }

  get replayable(): boolean {
    return !!(this.#kept ?? this.#file)
  }

  get mayBeTooLarge(): boolean {
    return (this.length ?? Infinity) > this.#maxBytes
  }

  /** Calls back once the body can be sent; never, if the request is refused or the client leaves first. */
  start(onReady: () => void): void {
    if (this.complete) return onReady()
    if ((this.length ?? 0) > this.#maxBytes) return this.#reply.fail(BODY_TOO_LARGE)
    this.#reply.invite()
    this.#message.pause().on('data', this.#onData).on('end', this.#onEnd)
    const streams = !this.#mustKeep && !this.#buffers && (this.length === undefined || !this.#keeping)
    if (streams && !this.#isGrpc) return onReady()
    this.#onReady = onReady
    this.#flow()
    // A unary call states no length, but most come whole with their head, and cost far less to send as one buffer.
    if (streams) setImmediate(() => this.#onReady && this.#stopGathering())
  }

  /** As `start`, but waits for all of the body, which stays counted until `release`. It may answer 413 or 503 instead. */
  gather(maxBytes: number, onReady: (body: Buffer) => void): void {
    this.#maxBytes = Math.min(this.#maxBytes, maxBytes)
    this.#mustKeep = this.#keeping = true
    this.start(() => onReady(this.#kept?.join() as Buffer))
  }

  /** Reads the body only to see that it is within the route's limit. */
  skip(onEnd: () => void): void {
    this.#buffers = false
    this.start(() => this.#stream().on('end', onEnd).resume())
  }

  /** The body from its start, for one attempt. */
  body(): Buffer | Readable {
    if (this.#file) return this.#streamFile(this.#file)
    return (this.complete && this.#received <= JOINED_BYTES && this.#kept?.join()) || this.#stream()
  }

  #stream(): Readable {
    const sink = new Readable({
      read: () => {
        if (sink !== this.#offered) return
        if (sink !== this.#sink) {
          this.#sink = sink
          for (const chunk of this.#kept?.chunks() ?? []) sink.push(chunk)
          if (this.complete) sink.push(null)
        }
        if (!this.complete) this.#flow()
      },
    })
    this.#offered = sink
    return sink
  }

  /** It is incomplete again meanwhile, so an upstream that reads slowly is held to `idleMs` and not to the deadline. */
  #streamFile(file: BodyFile): Readable {
    let position = 0
    const next = () => {
      if (sink !== this.#offered || file !== this.#file || this.complete) return
      const block = file.read(position)
      position += block.length
      this.#sink = sink
      this.#idle.start()
      sink.push(block)
      if (position === this.#received) this.#finish()
    }
    // A turn later, or an upstream that keeps up would take it all with no turn for anyone else.
    const read = () =>
      nextTurn()
        .then(next)
        .catch((error) => sink.destroy(error))
    const sink: Readable = new Readable({ read })
    this.complete = false
    this.#offered = sink
    return sink
  }

  /** Stops reading, so that nothing is lost between attempts. */
  hold(): void {
    this.#offered = this.#sink = undefined
    this.#message.pause()
    this.#idle.stop()
  }

  /** No further attempt will be made. `flushed`: and no connection has any of the body left to send. */
  release(flushed = false): void {
    this.#room.usedBytes -= this.#charged
    this.#charged = 0
    this.#keeping = false
    if (this.#mustKeep) return
    if (flushed) this.#kept?.recycle()
    this.#kept = undefined
  }

  /** The exchange is over. */
  close(): void {
    // A gathered body is still sent on after its client has left.
    if (!(this.#mustKeep && this.complete)) this.release()
    this.#file?.close()
    this.#file = this.#onReady = undefined
    this.#idle.stop()
    this.#message.off('data', this.#onData).off('end', this.#onEnd)
  }

  #flow(): void {
    if (!this.#message.isPaused()) return
    this.#idle.start()
    this.#message.resume()
  }

  readonly #onData = (chunk: Buffer): void => {
    this.#received += chunk.length
    if (this.#received > this.#maxBytes) return this.#refuse(BODY_TOO_LARGE)
    this.#idle.touch()
    this.#reply.touch()
    const fits = this.#keeping && this.#charge(chunk)
    if (!fits && this.#mustKeep) return this.#refuse(TOO_MANY_BODIES)
    if (!fits && this.#buffers) return this.#spill(chunk)
    if (fits || this.#onReady) this.#kept?.append(chunk)
    if (this.#sink) {
      if (!fits) this.release()
      if (!this.#sink.push(chunk)) this.#message.pause()
    } else if (!fits) {
      this.#keeping = false
      this.#stopGathering()
    }
  }

  /** The rest streams after what is here. */
  #stopGathering(): void {
    this.hold()
    this.#ready()
  }

  readonly #onEnd = (): void => {
    const { aborted } = this.#message as { aborted?: boolean }
    // HTTP/2 ends the body of a stream that was reset as if it were whole.
    if (aborted) return
    this.length = this.#received
    if (this.#file) this.#idle.stop()
    else this.#finish()
    this.#ready()
  }

  #finish(): void {
    this.complete = true
    this.#idle.stop()
    this.#sink?.push(null)
    this.onComplete?.()
  }

  #spill(chunk: Buffer): void {
    try {
      this.#file ??= new BodyFile()
      for (const each of [...(this.#kept?.chunks() ?? []), chunk]) this.#file.append(each)
      this.release(true)
    } catch (error) {
      this.#refuse(noRoom(error as Error))
    }
  }

  #charge({ length }: Buffer): boolean {
    const room = this.#room
    const cost = Math.max(length, CHUNK_OVERHEAD)
    const hasRoom = room.usedBytes + cost <= room.totalBytes
    // One that has the room to itself gains nothing by coming back later.
    const fits = this.#mustKeep
      ? hasRoom || room.usedBytes === this.#charged || this.#charged + cost <= ALWAYS_GATHERED_BYTES
      : hasRoom && this.#received <= room.eachBytes
    if (!fits) return false
    room.usedBytes += cost
    this.#charged += cost
    return true
  }

  #refuse(problem: Problem): void {
    this.close()
    this.#kept = undefined
    this.#reply.fail(problem)
  }

  #ready(): void {
    const onReady = this.#onReady
    this.#onReady = undefined
    onReady?.()
  }
}
