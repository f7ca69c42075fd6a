import { within } from './within.ts'

interface PendingWrite {
  write(): Promise<unknown>
  done(recorded: boolean): void
  giveUpAt: number
}

const PATIENCE_MS = 60 * 60_000
const WRITE_TIMEOUT_MS = 5000
const MAX_PAUSE_MS = 500
const MAX_ENTRIES = 10_000

/** Writes that a store missed. They are tried one at a time, so that a store in trouble sees no storm. */
export class Backlog {
  readonly #entries: PendingWrite[] = []
  #draining = false

  /** Resolves to whether the write happened in the end. Of a full backlog, the writes that are not urgent go first. */
  add(write: () => Promise<unknown>, { urgent }: { urgent: boolean }): Promise<boolean> {
    return new Promise((done) => {
      const entry = { write, done, giveUpAt: performance.now() + PATIENCE_MS }
      if (urgent) this.#entries.unshift(entry)
      else this.#entries.push(entry)
      if (this.#entries.length > MAX_ENTRIES) this.#entries.pop()?.done(false)
      if (!this.#draining) this.#drain()
    })
  }

  async #drain() {
    this.#draining = true
    let failures = 0
    for (let entry = this.#entries.shift(); entry; entry = this.#entries.shift()) {
      try {
        await within(WRITE_TIMEOUT_MS, entry.write())
        failures = 0
        entry.done(true)
      } catch {
        // Moved back, so that one write which can never succeed does not block the rest.
        if (performance.now() < entry.giveUpAt) this.#entries.splice(++failures, 0, entry)
        else entry.done(false)
        const pauseMs = Math.random() * Math.min(MAX_PAUSE_MS, 25 * 2 ** failures)
        await new Promise((resume) => setTimeout(resume, pauseMs).unref())
      }
    }
    this.#draining = false
  }
}
