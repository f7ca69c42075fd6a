import cluster from 'node:cluster'
import type { GatewayConfig } from '../../config/types.ts'
import type { Figures } from '../admin/figures.ts'
import { Child, LOAD_MS } from './child.ts'
import type { Instance } from './instance.ts'
import { countForWorkers } from './shared-rates.ts'

const RESTART_MS = 1000
/** Time for a worker to write the last of its log. */
const EXIT_MS = 1500

/** Serves from `config.workers` copies of this program, and replaces any that ends or is stuck. */
export async function startWorkers(first: GatewayConfig, warn: (message: string) => void): Promise<Instance> {
  const children = new Set<Child>()
  let config = first
  let urls: string[] = []
  let closing = false

  const serve = async (child: Child, next = config) => {
    urls = await child.ask<string[]>({ do: 'serve', config: next }, LOAD_MS)
  }
  const serveOrReplace = (child: Child) =>
    serve(child).catch((error: Error) => {
      warn(`A worker cannot serve: ${error.message}`)
      child.close(config.limits.drainMs)
    })
  const add = () => {
    const child = new Child(warn)
    children.add(child)
    child.exited.then((cause) => {
      children.delete(child)
      if (closing) return
      warn(`A worker ended with ${cause}; starting another`)
      setTimeout(() => closing || serveOrReplace(add()), RESTART_MS)
    })
    return child
  }
  const close = async () => {
    closing = true
    await Promise.all([...children].map((child) => child.close(config.limits.drainMs)))
  }

  // Workers accept for themselves, as nginx's do. A connection handed to one that is stuck or full would be stranded.
  cluster.schedulingPolicy = cluster.SCHED_NONE
  // The default serialisation would turn an infinite deadline into null.
  cluster.setupPrimary({ serialization: 'advanced' })
  countForWorkers()
  const starts = await Promise.allSettled(Array.from({ length: config.workers }, () => serve(add())))
  const failed = starts.find((start) => start.status === 'rejected')
  if (failed) throw await close().then(() => failed.reason)

  return {
    get urls() {
      return urls
    },
    async reload(next) {
      // The first worker to answer tries it, so that a configuration which cannot be used reaches no other.
      const scout = await Promise.any([...children].map((child) => child.ping())).catch(() => {
        throw new Error('no worker is running to try it')
      })
      await serve(scout, next)
      config = next
      await Promise.all([...children].filter((child) => child !== scout).map(serveOrReplace))
    },
    close,
    figures: () => [...children].map((child) => child.ask<Figures>({ do: 'figures' }).catch(() => undefined)),
  }
}

/** Ends every worker without a drain. One that is stuck would outlive this process, and keep its ports. */
export async function endWorkers(): Promise<void> {
  const ending = Object.values(cluster.workers ?? {}).map(async (worker) => {
    if (!worker || worker.isDead()) return
    // A worker exits when it loses its channel.
    if (worker.isConnected()) worker.process.disconnect()
    await new Promise((resolve) => setTimeout(resolve, EXIT_MS) && worker.once('exit', resolve))
    worker.process.kill('SIGKILL')
  })
  await Promise.all(ending)
}
