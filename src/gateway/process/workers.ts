import cluster, { type Worker } from 'node:cluster'
import type { GatewayConfig } from '../../config/types.ts'
import type { Figures } from '../admin/figures.ts'
import { type Instance, startInstance } from './instance.ts'

type Order = { do: 'serve'; config: GatewayConfig } | { do: 'close' } | { do: 'figures' }
type WorkerReply = { id: number; value?: unknown; error?: string }

const WORKER_MARK = 'STORMLESS_WORKER'
const RESTART_MS = 1000

/** Process managers start their programs as cluster workers too, so that alone does not tell. */
export const isWorker = () => cluster.isWorker && process.env[WORKER_MARK] === '1'

/** Does as the first process says. */
export function serveAsWorker(): void {
  let instance: Instance | undefined
  const obey = async (order: Order) => {
    if (order.do === 'figures') return instance?.figures()[0]
    if (order.do === 'close') return instance?.close()
    if (instance) await instance.reload(order.config)
    else instance = await startInstance(order.config)
    return instance.urls
  }
  // A terminal or systemd signals the whole group, and the first process acts for all.
  for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM']) process.on(signal, () => {})
  process.on('message', async ({ id, order }: { id: number; order: Order }) => {
    const outcome = await obey(order).then(
      (value) => ({ value }),
      (error: Error) => ({ error: error.message }),
    )
    process.send?.({ id, ...outcome }, () => order.do === 'close' && process.exit(0))
  })
  process.send?.('ready')
}

/** A worker, as the first process sees it. */
class Child {
  readonly exited: Promise<unknown>
  readonly #worker: Worker = cluster.fork({ [WORKER_MARK]: '1' })
  /** A message sent before the worker listens would be lost. */
  readonly #ready: Promise<unknown>
  readonly #waiting = new Map<number, (outcome: WorkerReply) => void>()
  #orders = 0

  constructor() {
    this.exited = new Promise((resolve) =>
      this.#worker.on('exit', (code, signal) => resolve(signal ?? `status ${code}`)),
    )
    this.#worker.on('error', () => {})
    this.#worker.on('message', (outcome: WorkerReply) => this.#waiting.get(outcome.id)?.(outcome))
    this.#worker.on('exit', () => {
      for (const [id, settle] of this.#waiting) settle({ id, error: 'a worker ended' })
    })
    this.#ready = new Promise((resolve) => this.#worker.once('message', resolve).once('exit', resolve))
  }

  async ask<T>(order: Order): Promise<T> {
    await this.#ready
    if (this.#worker.isDead()) throw new Error('a worker ended')
    const id = ++this.#orders
    const { value, error } = await new Promise<WorkerReply>((settle) => {
      this.#waiting.set(id, settle)
      this.#worker.send({ id, order })
    })
    this.#waiting.delete(id)
    if (error !== undefined) throw new Error(error)
    return value as T
  }

  async close(): Promise<void> {
    await this.ask({ do: 'close' }).catch(() => {})
    await this.exited
  }
}

/** Spreads connections over `config.workers` copies of this program, and replaces any that ends. */
export async function startWorkers(first: GatewayConfig, warn: (message: string) => void): Promise<Instance> {
  const children = new Set<Child>()
  let config = first
  let urls: string[] = []
  let closing = false

  const serve = async (child: Child, next = config) => {
    urls = await child.ask<string[]>({ do: 'serve', config: next })
  }
  const replace = (child: Child) => (error: Error) => {
    warn(`A worker cannot serve: ${error.message}`)
    return child.close()
  }
  const add = () => {
    const child = new Child()
    children.add(child)
    child.exited.then((cause) => {
      children.delete(child)
      if (closing) return
      warn(`A worker ended with ${cause}; starting another`)
      setTimeout(restart, RESTART_MS)
    })
    return child
  }
  const restart = () => {
    if (closing) return
    const child = add()
    serve(child).catch(replace(child))
  }
  const close = async () => {
    closing = true
    await Promise.all([...children].map((child) => child.close()))
  }

  // The default serialisation would turn an infinite deadline into null.
  cluster.setupPrimary({ serialization: 'advanced' })
  const starts = await Promise.allSettled(Array.from({ length: config.workers }, () => serve(add())))
  const failed = starts.find((start) => start.status === 'rejected')
  if (failed) throw await close().then(() => failed.reason)

  return {
    get urls() {
      return urls
    },
    async reload(next) {
      // One worker tries it first, so that a configuration which cannot be used reaches no other.
      const [scout] = children
      if (scout) await serve(scout, next)
      config = next
      const others = [...children].filter((child) => child !== scout)
      await Promise.all(others.map((child) => serve(child).catch(replace(child))))
    },
    close,
    figures: () => [...children].map((child) => child.ask<Figures>({ do: 'figures' }).catch(() => undefined)),
  }
}
