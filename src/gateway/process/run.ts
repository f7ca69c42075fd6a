import { setTimeout as delay } from 'node:timers/promises'
import { type ConfigOptions, inspectConfig } from '../../config/load.ts'
import type { GatewayConfig } from '../../config/types.ts'
import { GatewayLog } from '../admin/log.ts'
import type { Lifecycle } from '../admin/status.ts'
import { expiriesOf, stampOf } from './certificates.ts'
import { tuneHeap } from './heap.ts'
import type { Instance } from './instance.ts'
import { Reloader } from './reloader.ts'
import { endWorkers, startWorkers } from './workers.ts'

export interface RunOptions extends ConfigOptions {
  /** How long it goes on serving, though not ready, before a drain. */
  drainDelayMs?: number
}

/** How far past `drainMs` a stop may run. Longer than a worker is given, so that a stuck one is ended first. */
const STOP_GRACE_MS = 5000

/** Runs the gateway of a file until a signal stops it. Rejects only if it cannot start. */
export async function runGateway(file: string, { drainDelayMs = 0, ...options }: RunOptions): Promise<void> {
  tuneHeap()
  const { config, notes } = inspectConfig(file, options)
  const log = new GatewayLog(config.log.level)
  const differences = notes.filter(({ kind }) => kind !== 'tuning').length
  if (differences > 0)
    log.warn({}, `${file} has ${differences} notes on how it behaves here. See them: stormless check ${file}`)

  const stamp = await stampOf(config)
  const lifecycle: Lifecycle = { draining: false, certificates: expiriesOf(config) }
  const starting = start(config, lifecycle, (message) => log.error({}, message))
  const reloader = new Reloader(starting, config, stamp, lifecycle, log)

  const abort = () => {
    process.exitCode = 1
    endWorkers().then(() => process.exit())
  }
  // It does not wait for its turn, since a reload may be stuck.
  const stop = async (delayMs: number) => {
    if (lifecycle.draining) return abort()
    lifecycle.draining = true
    if (delayMs > 0) {
      log.info({}, `No longer ready; serving for ${delayMs} ms more`)
      await delay(delayMs)
    }
    log.info({}, 'Draining')
    setTimeout(() => {
      log.error({}, 'The drain did not end in time')
      abort()
    }, reloader.config.limits.drainMs + STOP_GRACE_MS)
    await (await starting).close()
    process.exit()
  }
  process.on('SIGHUP', () => reloader.reload(file, () => inspectConfig(file, options).config))
  for (const signal of ['SIGTERM', 'SIGQUIT']) process.on(signal, () => stop(drainDelayMs))
  process.on('SIGINT', () => stop(0))
  const { urls, adminUrl } = await starting
  if (adminUrl) log.info({ adminUrl }, `Status page and metrics at ${adminUrl}`)
  log.info({ urls }, `Listening on ${urls.join(', ')}`)
}

/** A process that only oversees workers loads no proxy, and one with no admin port loads none of that. */
async function start(
  config: GatewayConfig,
  lifecycle: Lifecycle,
  warn: (message: string) => void,
): Promise<Instance & { adminUrl?: string }> {
  const instance = await (config.workers > 1
    ? startWorkers(config, warn)
    : (await import('./instance.ts')).startInstance(config))
  if (!config.admin) return instance
  const { withAdmin } = await import('../admin/server.ts')
  return withAdmin(instance, config, lifecycle)
}
