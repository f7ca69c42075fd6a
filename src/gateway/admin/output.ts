import { writeSync } from 'node:fs'

/** Linux keeps a write to a pipe whole up to this size, so workers' lines do not mix. */
const ATOMIC_BYTES = 4096
const MAX_WAITING_BYTES = 4 * 1024 * 1024
const RETRY_MS = 10
const EXIT_WAIT_MS = 1000

/**
 * Standard output, which never holds the gateway up: lines wait for a slow reader up to a bound, and are then dropped.
 * The lines of one turn of the event loop share a write, since one each is a large part of their cost.
 */
export class Output {
  /** Lines, since the start. */
  dropped = 0
  readonly #onRecovery: (dropped: number) => void
  #reported = 0
  #batch = ''
  #batchBytes = 0
  /** Batches that have yet to be taken. The first may be the rest of one. */
  readonly #waiting: (string | Buffer)[] = []
  #waitingBytes = 0
  #retry: NodeJS.Timeout | undefined
  #exitBy: number | undefined

  /** `onRecovery` hears how many lines were dropped, once there is room to say so. */
  constructor(onRecovery: (dropped: number) => void) {
    this.#onRecovery = onRecovery
    process.on('exit', () => {
      this.#exitBy = performance.now() + EXIT_WAIT_MS
      this.#flush()
    })
  }

  write(line: string): void {
    if (this.#waitingBytes > MAX_WAITING_BYTES) return void this.dropped++
    const bytes = Buffer.byteLength(line)
    if (this.#batchBytes === 0) setImmediate(this.#flush)
    else if (this.#batchBytes + bytes > ATOMIC_BYTES) this.#flush()
    this.#batch += line
    this.#batchBytes += bytes
    // Later exit listeners log too, and no turn follows them.
    if (this.#exitBy) this.#flush()
  }

  readonly #flush = (): void => {
    if (this.#batchBytes > 0) this.#waiting.push(this.#batch)
    this.#waitingBytes += this.#batchBytes
    this.#batch = ''
    this.#batchBytes = 0
    clearTimeout(this.#retry)
    while (this.#waiting.length > 0) {
      if (this.#writeFirst()) continue
      if (performance.now() < (this.#exitBy ?? 0)) sleep(RETRY_MS)
      else {
        this.#retry = setTimeout(this.#flush, RETRY_MS).unref()
        return
      }
    }
    const dropped = this.dropped - this.#reported
    this.#reported = this.dropped
    if (dropped > 0) this.#onRecovery(dropped)
  }

  #writeFirst(): boolean {
    const first = this.#waiting[0] as string | Buffer
    const written = offer(first)
    if (written === 0) return false
    this.#waitingBytes -= written
    if (written === Buffer.byteLength(first)) this.#waiting.shift()
    else this.#waiting[0] = Buffer.from(first).subarray(written)
    return true
  }
}

/** Returns how many bytes were taken: none by a full pipe, a closed one or a full disk. */
function offer(data: string | Buffer): number {
  // Each time, since every process that shares a pipe or a terminal can make it block again, and a starting one does.
  ;(process.stdout as { _handle?: { setBlocking(on: boolean): void } })._handle?.setBlocking(false)
  try {
    return writeSync(1, data as string)
  } catch {
    return 0
  }
}

const sleep = (ms: number) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms)
