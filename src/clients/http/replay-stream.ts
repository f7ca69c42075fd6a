import type { Attempt } from '../../engine/work.ts'

export type UploadObserver = Pick<Attempt<unknown>, 'noteProgress'>

const encoder = /* @__PURE__ */ new TextEncoder()

/** Lets a one-shot body be sent again. It streams as it comes and keeps a copy until that passes `maxBytes`. */
export class ReplayStream {
  readonly #source: AsyncIterator<Uint8Array | string>
  readonly #maxBytes: number
  #chunks: Uint8Array[] = []
  /** How many chunks have been let go from the front. */
  #dropped = 0
  #bytes = 0
  #ended = false
  #reading: Promise<void> | undefined
  #opened = 0
  #hold: { until: Promise<void>; release: () => void } | undefined
  #finished = false
  /** The source itself threw, which is the caller's fault and not the dependency's. */
  failed = false

  constructor(source: AsyncIterable<Uint8Array | string>, maxBytes: number) {
    this.#source = source[Symbol.asyncIterator]()
    this.#maxBytes = maxBytes
  }

  get replayable(): boolean {
    return this.#dropped === 0 && !this.failed
  }

  /** The body from its start. Streams opened earlier break. */
  open(attempt: UploadObserver): ReadableStream<Uint8Array> {
    this.#opened++
    this.#release()
    return this.#reader(this.#opened, attempt)
  }

  /** Reads no further for now: an upload that ran on after its failure could pass the cap during the backoff. */
  hold(): void {
    let release = () => {}
    const until = new Promise<void>((resolve) => {
      release = resolve
    })
    this.#hold ??= { until, release }
  }

  /** No attempt will follow. With `cancel`, the last one is over too, and the source is let go. */
  finish(cancel: boolean): void {
    this.#finished = true
    this.#release()
    if (cancel && !this.#ended) Promise.resolve(this.#source.return?.()).catch(() => {})
  }

  #release(): void {
    this.#hold?.release()
    this.#hold = undefined
  }

  #reader(generation: number, attempt: UploadObserver): ReadableStream<Uint8Array> {
    let index = 0
    const pull = async (controller: ReadableStreamDefaultController<Uint8Array>) => {
      for (;;) {
        if (this.#hold) await this.#hold.until
        if (generation !== this.#opened || index < this.#dropped)
          throw new TypeError('The request body was already sent')
        attempt.noteProgress()
        const chunk = this.#chunks[index++ - this.#dropped]
        if (chunk) return controller.enqueue(chunk)
        if (this.#ended) return controller.close()
        index--
        this.#reading ??= this.#read()
        await this.#reading
      }
    }
    const cancel = () => {
      if (this.#finished) this.finish(true)
    }
    const stream = new ReadableStream({ pull, cancel }, { highWaterMark: 0 })
    // Node's fetch tees the body and never reads one branch, which would hold all of it. Ours keep only the copy.
    stream.tee = () => [this.#reader(generation, attempt), this.#reader(generation, attempt)]
    // node-fetch knows no web streams, and would send "[object ReadableStream]".
    stream.toString = () => {
      throw new TypeError(
        'The fetch given to createFetch cannot send a streamed body. Give it bytes, or use the global fetch',
      )
    }
    return stream
  }

  async #read(): Promise<void> {
    if (this.#bytes > this.#maxBytes) {
      this.#dropped += this.#chunks.length
      this.#chunks = []
    }
    try {
      const { done, value } = await this.#source.next()
      this.#ended = !!done
      if (!done) this.#keep(value)
      this.#reading = undefined
    } catch (error) {
      this.failed = true
      throw error
    }
  }

  #keep(value: Uint8Array | string): void {
    const bytes = typeof value === 'string' ? encoder.encode(value) : value
    if (bytes?.byteLength === undefined) throw new TypeError('A streamed body must yield bytes or strings')
    if (bytes.byteLength === 0) return
    // A copy, since a source may fill the same buffer again.
    this.#chunks.push(copyBytes(bytes))
    this.#bytes += bytes.byteLength
  }
}

export function copyBytes(bytes: ArrayBuffer | ArrayBufferView): Uint8Array<ArrayBuffer> {
  const view = ArrayBuffer.isView(bytes) ? new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength) : undefined
  return (view ?? new Uint8Array(bytes as ArrayBuffer)).slice()
}
