import { randomUUID } from 'node:crypto'
import { closeSync, openSync, readSync, unlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

const READ_BYTES = 256 * 1024

/**
 * A body that is too large for memory. The file has no name, so it goes with the process however that ends. As in
 * nginx, its reads and writes are synchronous: they nearly always end in the page cache.
 */
export class BodyFile {
  readonly #descriptor: number

  constructor() {
    const path = join(tmpdir(), `stormless-${randomUUID()}`)
    this.#descriptor = openSync(path, 'wx+', 0o600)
    unlinkSync(path)
  }

  append(chunk: Buffer): void {
    writeFileSync(this.#descriptor, chunk)
  }

  read(position: number): Buffer {
    const block = Buffer.allocUnsafeSlow(READ_BYTES)
    return block.subarray(0, readSync(this.#descriptor, block, 0, READ_BYTES, position))
  }

  close(): void {
    closeSync(this.#descriptor)
  }
}
