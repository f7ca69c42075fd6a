import type { GatewayConfig } from '../../config/types.ts'
import type { Figures } from '../admin/figures.ts'
import { GatewayLog } from '../admin/log.ts'
import { Observer } from '../admin/observer.ts'
import { startTracing } from '../admin/tracing.ts'
import { startGateway } from '../gateway.ts'
import type { CountRequest } from '../routing/rate-counter.ts'
import { memoryBytes, watchDescriptors } from './resources.ts'

/** A running gateway as its command sees it, whether in this process or spread over workers. */
export interface Instance {
  readonly urls: string[]
  reload(config: GatewayConfig): Promise<void>
  close(): Promise<void>
  /** One for each process that serves requests, so that none has to wait for another. */
  figures(): Promise<Figures | undefined>[]
}

/** Serves requests in this process: the only one, or a worker. */
export async function startInstance(first: GatewayConfig, countRequest?: CountRequest): Promise<Instance> {
  const spans = await startTracing((message) => new GatewayLog(first.log.level).warn({}, message))
  const observer = new Observer(first, spans)
  const gateway = await startGateway(first, observer, countRequest)
  const stopWatching = watchDescriptors((message) => observer.warn(message))
  let config = first
  return {
    get urls() {
      return gateway.urls
    },
    async reload(next) {
      try {
        observer.configure(next)
        await gateway.reload(next)
        config = next
      } catch (error) {
        observer.configure(config)
        throw error
      }
    },
    async close() {
      stopWatching()
      await gateway.close().finally(() => observer.close())
    },
    figures: () => [Promise.resolve({ ...gateway.snapshot(), ...observer.take(), memoryBytes: memoryBytes() })],
  }
}
