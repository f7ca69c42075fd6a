import { printable } from '../../config/error.ts'

/** Shows on stderr how far a long run has come: in place on a terminal, and as an occasional line in a log. */
export class Progress {
  readonly #stream: NodeJS.WriteStream
  readonly #everyMs: number
  #shownAt = performance.now()

  constructor(stream: NodeJS.WriteStream = process.stderr, everyMs = stream.isTTY ? 250 : 5000) {
    this.#stream = stream
    this.#everyMs = everyMs
  }

  /** `share` runs from 0 to 1. */
  show(label: string, share: number): void {
    if (performance.now() - this.#shownAt < this.#everyMs) return
    this.#shownAt = performance.now()
    const line = `${String(Math.floor(share * 100)).padStart(3)}% ${printable(label).slice(0, 70)}`
    this.clear()
    this.#stream.write(this.#stream.isTTY ? line : `${line}\n`)
  }

  clear(): void {
    if (this.#stream.isTTY) this.#stream.write('\r\x1b[K')
  }
}
