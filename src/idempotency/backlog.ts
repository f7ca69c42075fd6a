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
const MAX_AT_ONCE = 256

/** Writes that a store missed. While it fails they are tried one at a time, so that it sees no storm. */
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
    let atOnce = 1
    while (this.#entries.length > 0) {
      const missed = (await Promise.all(this.#entries.splice(0, atOnce).map(tryOnce))).flat()
      failures = missed.length > 0 ? failures + 1 : 0
      atOnce = missed.length > 0 ? 1 : Math.min(MAX_AT_ONCE, atOnce * 16)
      if (missed.length === 0) continue
      // Moved back, so that one write which can never succeed does not block the rest.
      this.#entries.splice(failures, 0, ...missed)
      const pauseMs = Math.random() * Math.min(MAX_PAUSE_MS, 25 * 2 ** failures)
      await new Promise((resume) => setTimeout(resume, pauseMs).unref())
    }
    this.#draining = false
  }
}

/** Gives the entry back if it is to be tried again. */
async function tryOnce(entry: PendingWrite): Promise<PendingWrite[]> {
  try {
    await within(WRITE_TIMEOUT_MS, entry.write())
    entry.done(true)
  } catch {
    if (performance.now() < entry.giveUpAt) return [entry]
    entry.done(false)
  }
  return []
}
