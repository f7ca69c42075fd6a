import type { GatewayConfig } from '../../config/types.ts'
import { tuneHeap } from './heap.ts'
import { type Instance, startInstance } from './instance.ts'
import { countInFirstProcess } from './shared-rates.ts'

export type Order = { do: 'serve'; config: GatewayConfig } | { do: 'close' | 'figures' | 'ping' }
export type WorkerReply = { id: number; value?: unknown; error?: string }

/** Does as the first process says. */
export function serveAsWorker(): void {
  tuneHeap()
  let starting: Promise<Instance> | undefined
  const obey = async (order: Order) => {
    if (order.do === 'figures') return (await starting)?.figures()[0]
    if (order.do === 'close') return (await starting)?.close()
    if (order.do !== 'serve') return
    if (starting) await (await starting).reload(order.config)
    else starting = startInstance(order.config, countInFirstProcess())
    return (await starting).urls
  }
  // A terminal or systemd signals the whole group, and the first process acts for all.
  for (const signal of ['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM']) process.on(signal, () => {})
  process.on('message', async ({ id, order }: { id: number; order?: Order }) => {
    if (!order) return
    const outcome = await obey(order).then(
      (value) => ({ value }),
      (error: Error) => ({ error: error.message }),
    )
    process.send?.({ id, ...outcome }, () => order.do === 'close' && process.exit(0))
  })
  // The first process waits for this answer before it gives any order.
  process.send?.({ id: 0 })
}
