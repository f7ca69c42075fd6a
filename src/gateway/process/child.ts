import cluster, { type Worker } from 'node:cluster'
import { WORKER_MARK } from './mark.ts'
import type { Order, WorkerReply } from './worker.ts'

const TICK_MS = 1000
/** For an order that needs nothing but a turn of the worker's event loop. */
const ANSWER_MS = 10_000
/** For loading the program, or a configuration. */
export const LOAD_MS = 60_000
const CLOSE_GRACE_MS = 2000

interface Awaited {
  leftMs: number
  readonly settle: (reply: WorkerReply) => void
}

/** A worker, as the first process sees it. One that is late with any answer is killed. */
export class Child {
  /** Gives the cause. */
  readonly exited: Promise<string>
  readonly #worker: Worker = cluster.fork({ [WORKER_MARK]: '1' })
  /** A message sent before the worker listens would be lost. */
  readonly #ready: Promise<unknown>
  readonly #awaited = new Map<number, Awaited>()
  #orders = 0
  #ended = false

  constructor(warn: (message: string) => void) {
    const worker = this.#worker
    const ticker = setInterval(() => {
      // Ticks are counted, not time, so that a pause of the whole machine kills no one.
      for (const awaited of this.#awaited.values()) awaited.leftMs -= TICK_MS
      if ([...this.#awaited.values()].every(({ leftMs }) => leftMs >= 0)) return void this.ping().catch(() => {})
      warn(`Worker ${worker.process.pid} is stuck; killing it`)
      clearInterval(ticker)
      worker.process.kill('SIGKILL')
    }, TICK_MS)
    this.exited = new Promise<string>((resolve) => {
      worker.on('exit', (code, signal) => resolve(signal ?? `status ${code}`))
      // One that could not be started has no exit.
      worker.on('error', (error) => worker.process.pid ?? resolve(error.message))
    }).finally(() => {
      this.#ended = true
      clearInterval(ticker)
      for (const [id, { settle }] of this.#awaited) settle({ id, error: 'a worker ended' })
    })
    worker.on('message', (reply: WorkerReply) => this.#awaited.get(reply.id)?.settle(reply))
    this.#ready = this.#reply(0, LOAD_MS)
  }

  async ask<T>(order: Order, limitMs = ANSWER_MS): Promise<T> {
    await this.#ready
    if (this.#ended) throw new Error('a worker ended')
    const id = ++this.#orders
    this.#worker.send({ id, order })
    const { value, error } = await this.#reply(id, limitMs)
    if (error !== undefined) throw new Error(error)
    return value as T
  }

  /** Resolves once the worker has shown that it is running. */
  async ping(): Promise<this> {
    await this.ask({ do: 'ping' })
    return this
  }

  async close(drainMs: number): Promise<void> {
    this.ask({ do: 'close' }, Infinity).catch(() => {})
    // No answer has this id, so it is the exit that must come in time.
    this.#reply(-1, drainMs + CLOSE_GRACE_MS)
    await this.exited
  }

  #reply(id: number, limitMs: number): Promise<WorkerReply> {
    return new Promise<WorkerReply>((settle) => this.#awaited.set(id, { leftMs: limitMs, settle })).finally(() =>
      this.#awaited.delete(id),
    )
  }
}
