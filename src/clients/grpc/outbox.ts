import type { InterceptorOptions, NextCall } from '@grpc/grpc-js'

/** One call on the network, or on the interceptors that lead to it. */
export type InnerCall = ReturnType<NextCall>
export type WriteContext = Parameters<InnerCall['sendMessageWithContext']>[0]

interface Letter {
  readonly message: unknown
  readonly flags: number | undefined
  /** Tells its writer to go on. Called once, however often the message is sent. */
  onTaken: (() => void) | undefined
  bytes?: Buffer
}

/** The flag and the length before each message. */
const FRAME_BYTES = 5

/** A call's messages: kept for another attempt, and fed to the current one in turn, as grpc-js requires. */
export class Outbox {
  /** Whether another attempt could be given every message. */
  isWhole = true
  readonly #serialize: (message: unknown) => Buffer
  #letters: Letter[] = []
  #roomBytes: number
  #call: InnerCall | undefined
  /** How many of `letters` the call has been given. */
  #given = 0
  #inFlight: Letter | undefined
  #halfClosed: InnerCall | undefined
  #isComplete = false
  #isDiscarding = false

  constructor(method: InterceptorOptions['method_definition'], maxBytes: number) {
    this.#roomBytes = method.requestStream ? maxBytes : Infinity
    this.#serialize = method.requestSerialize
    // grpc-js serializes a message at once, so its writer may go on to change it. A retry must send the first bytes.
    // The definition is made for this call alone.
    method.requestSerialize = (message) => {
      const letter = this.#inFlight
      return letter && letter.message === message ? this.#bytesOf(letter) : this.#serialize(message)
    }
  }

  add(message: unknown, { flags, callback }: WriteContext): void {
    if (this.#isDiscarding) return callback && process.nextTick(callback)
    const letter = { message, flags, onTaken: callback, bytes: undefined }
    this.#letters.push(letter)
    this.#feed()
    try {
      this.#roomBytes -= FRAME_BYTES + this.#bytesOf(letter).length
    } catch {
      // The attempt that is given it meets the same error, and reports it.
    }
  }

  /** No more messages will be added. */
  complete(): void {
    this.#isComplete = true
    this.#feed()
  }

  /** Starts again from the first message on this call, or with none, waits for the next. */
  sendTo(call: InnerCall | undefined): void {
    this.#call = call
    this.#given = 0
    this.#inFlight = undefined
    this.#feed()
  }

  /** No other attempt will follow. */
  stopKeeping(): void {
    this.#roomBytes = -Infinity
    this.#forget()
  }

  /** The call is over. A writer that is waiting must not wait for ever. */
  close(): void {
    this.#isDiscarding = true
    this.#call = undefined
    for (const { onTaken } of this.#letters) if (onTaken) process.nextTick(onTaken)
    this.#letters = []
  }

  #bytesOf(letter: Letter): Buffer {
    letter.bytes ??= this.#serialize(letter.message)
    return letter.bytes
  }

  #feed(): void {
    const call = this.#call
    if (!call) return
    const letter = this.#letters[this.#given]
    if (letter && !this.#inFlight) {
      this.#given++
      this.#inFlight = letter
      call.sendMessageWithContext({ flags: letter.flags, callback: () => this.#onTaken(call, letter) }, letter.message)
    }
    if (!this.#isComplete || this.#given < this.#letters.length || this.#halfClosed === call) return
    this.#halfClosed = call
    call.halfClose()
  }

  #onTaken(call: InnerCall, letter: Letter): void {
    if (call !== this.#call) return
    const { onTaken } = letter
    letter.onTaken = undefined
    this.#inFlight = undefined
    if (this.#roomBytes < 0) this.#forget()
    this.#feed()
    onTaken?.()
  }

  #forget(): void {
    const taken = this.#given - (this.#inFlight ? 1 : 0)
    this.isWhole = false
    this.#letters = this.#letters.slice(taken)
    this.#given -= taken
  }
}
