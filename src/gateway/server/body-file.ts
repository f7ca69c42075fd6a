import { randomUUID } from 'node:crypto'
import { closeSync, openSync, readSync, unlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { borrow } from '../blocks.ts'

const READ_BYTES = 256 * 1024

/**
 * A body that is too large for memory. The file has no name, so it goes with the process however that ends. As in
 * nginx, its reads and writes are synchronous: they nearly always end in the page cache.
 */
export class BodyFile {
  readonly #descriptor: number
  #bytes = 0

  constructor() {
    const path = join(tmpdir(), `stormless-${randomUUID()}`)
    this.#descriptor = openSync(path, 'wx+', 0o600)
    unlinkSync(path)
  }

  append(chunk: Buffer): void {
    writeFileSync(this.#descriptor, chunk)
    this.#bytes += chunk.length
  }

  read(position: number): Buffer {
    const chunk = borrow(Math.min(READ_BYTES, this.#bytes - position))
    if (readSync(this.#descriptor, chunk, 0, chunk.length, position) < chunk.length)
      throw new Error('The file is cut short')
    return chunk
  }

  close(): void {
    closeSync(this.#descriptor)
  }
}
