import type { GatewayConfig } from '../config/types.ts'
import { type GatewaySnapshot, startGateway } from './gateway.ts'

/** What one process tells of itself. It is plain data, since it may come from a worker. */
export type Figures = GatewaySnapshot

/** A running gateway as its command sees it, whether in this process or spread over workers. */
export interface Instance {
  readonly urls: string[]
  reload(config: GatewayConfig): Promise<void>
  close(): Promise<void>
  /** One for each process that serves requests. */
  figures(): Promise<Figures[]>
}

/** Serves requests in this process: the only one, or a worker. */
export async function startInstance(config: GatewayConfig): Promise<Instance> {
  const gateway = await startGateway(config)
  return {
    get urls() {
      return gateway.urls
    },
    reload: (next) => gateway.reload(next),
    close: () => gateway.close(),
    figures: async () => [gateway.snapshot()],
  }
}
