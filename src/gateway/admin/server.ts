import { once } from 'node:events'
import { createServer, type IncomingMessage } from 'node:http'
import type { AddressInfo } from 'node:net'
import type { Clock } from '../../base/clock.ts'
import { formatAddress } from '../../config/address.ts'
import type { Address, GatewayConfig } from '../../config/types.ts'
import type { Instance } from '../process/instance.ts'
import { Ledger } from './ledger.ts'
import { renderMetrics } from './metrics.ts'
import { renderStatusPage } from './page/page.ts'
import { type Lifecycle, statusOf } from './status.ts'

export interface AdminInstance extends Instance {
  /** Of the status page. */
  readonly adminUrl: string
}

interface AdminResponse {
  readonly status?: number
  readonly type: string
  readonly body: string
}

const HEADERS = {
  allow: 'GET, HEAD',
  'cache-control': 'no-store',
  'x-content-type-options': 'nosniff',
}

const text = (status: number, line: string): AdminResponse => ({ status, type: 'text/plain', body: `${line}\n` })

/**
 * Opens the read-only admin port of a running gateway. If it cannot, it closes the gateway and rejects.
 *
 * @example
 * const gateway = await withAdmin(await startInstance(config), config)
 * console.log(gateway.adminUrl)
 */
export async function withAdmin(
  instance: Instance,
  first: GatewayConfig,
  lifecycle: Lifecycle = { draining: false, certificates: [] },
  clock?: Clock,
): Promise<AdminInstance> {
  const address = first.admin as Address
  const ledger = new Ledger(() => instance.figures(), clock)
  let config = first
  const overview = () => ({ ...lifecycle, urls: instance.urls, workersConfigured: config.workers })

  const paths: Record<string, (query: URLSearchParams) => AdminResponse | Promise<AdminResponse>> = {
    '/': () => ({ type: 'text/html; charset=utf-8', body: renderStatusPage() }),
    '/healthz': () => text(200, 'ok'),
    // Upstreams have no say: one that is down for every gateway would take them all out of service, with all routes.
    async '/readyz'() {
      if (!lifecycle.draining) await ledger.refresh()
      if (lifecycle.draining) return text(503, 'draining')
      return ledger.state.workers > 0 ? text(200, 'ready') : text(503, 'no worker answers')
    },
    async '/metrics'() {
      await ledger.refresh()
      const routeNames = config.routes.map(({ name }) => name)
      return renderMetrics(ledger, overview(), routeNames)
    },
    async '/status.json'(query) {
      const since = query.has('since') ? Number(query.get('since')) : undefined
      if (Number.isNaN(since)) return text(400, '`since` must be a time in milliseconds since 1970')
      await ledger.refresh()
      const status = statusOf(ledger, overview(), since)
      return { type: 'application/json', body: JSON.stringify(status) }
    },
  }

  async function answer({ method, url = '' }: IncomingMessage): Promise<AdminResponse> {
    if (method !== 'GET' && method !== 'HEAD') return text(405, 'The admin port is read-only')
    const [path = '', query] = url.split('?', 2)
    const found = Object.hasOwn(paths, path) ? paths[path] : undefined
    return found?.(new URLSearchParams(query)) ?? text(404, `Not found. Try ${Object.keys(paths).join(' ')}`)
  }

  const server = createServer(async (request, response) => {
    const { status = 200, type, body } = await answer(request).catch((error: Error) => text(500, error.message))
    response.writeHead(status, { ...HEADERS, 'content-type': type }).end(body)
  })

  async function close(): Promise<void> {
    lifecycle.draining = true
    await instance.close()
    ledger.close()
    server.close().closeAllConnections()
  }

  try {
    // Under a process manager's cluster mode, each copy would otherwise answer some scrapes with its own figures.
    const options = { ...address, ipv6Only: address.host.includes(':'), exclusive: true }
    await once(server.listen(options), 'listening')
  } catch (error) {
    await close()
    throw new Error(`admin: ${(error as Error).message}`, { cause: error })
  }
  // Running out of file descriptors fails one accept, and must not end the process.
  server.on('error', () => {})

  return {
    adminUrl: `http://${formatAddress({ ...address, port: (server.address() as AddressInfo).port })}`,
    get urls() {
      return instance.urls
    },
    async reload(next) {
      await instance.reload(next)
      config = next
    },
    close,
    figures: () => instance.figures(),
  }
}
