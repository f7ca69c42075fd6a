import { spareBlock, takeBlock } from '../blocks.ts'

const BLOCK_BYTES = 512 * 1024
/** Below this, copying saves nothing, and most of a block would be wasted. */
const LOOSE_BYTES = BLOCK_BYTES / 2

/**
 * The kept bytes of one body. A small one stays in the chunks that it came in. A large one is copied into blocks that
 * are used again: its chunks would outlive minor collections and bring on full ones, and take a write each.
 */
export class Spool {
  #loose: Buffer[] = []
  #blocks: Buffer[] = []
  #bytes = 0
  /** The end of the last block, which may still hold another request's bytes. */
  #unfilled = 0

  append(chunk: Buffer): void {
    this.#loose.push(chunk)
    this.#bytes += chunk.length
    if (this.#bytes > LOOSE_BYTES) for (const loose of this.#loose.splice(0)) this.#copy(loose)
  }

  /** Valid until `recycle`. */
  chunks(): Buffer[] {
    const last = this.#blocks.at(-1)?.subarray(0, BLOCK_BYTES - this.#unfilled)
    return last ? this.#blocks.with(-1, last) : this.#loose
  }

  /** A finished body in one buffer that stays valid. It recycles any blocks, so call it before `chunks`. */
  join(): Buffer {
    if (this.#loose.length !== 1) this.#loose = [Buffer.concat(this.chunks())]
    this.recycle()
    return this.#loose[0] as Buffer
  }

  /** Gives its blocks to other bodies. Nothing may still hold its chunks, not even a socket with a write pending. */
  recycle(): void {
    for (const block of this.#blocks.splice(0)) spareBlock(block)
  }

  #copy(chunk: Buffer): void {
    for (let offset = 0; offset < chunk.length; ) {
      if (this.#unfilled === 0) {
        this.#blocks.push(takeBlock(BLOCK_BYTES))
        this.#unfilled = BLOCK_BYTES
      }
      const copied = chunk.copy(this.#blocks.at(-1) as Buffer, BLOCK_BYTES - this.#unfilled, offset)
      offset += copied
      this.#unfilled -= copied
    }
  }
}
