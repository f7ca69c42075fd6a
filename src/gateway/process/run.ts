import { isDeepStrictEqual } from 'node:util'
import { setFlagsFromString } from 'node:v8'
import { type ConfigOptions, inspectConfig } from '../../config/load.ts'
import type { GatewayConfig } from '../../config/types.ts'
import { openLog } from '../admin/log.ts'
import { HEAP_FLAGS } from './heap.ts'
import { type Instance, startInstance } from './instance.ts'
import { isWorker, serveAsWorker } from './worker.ts'
import { endWorkers, startWorkers } from './workers.ts'

/** How far past `drainMs` a stop may run. Longer than a worker is given, so that a stuck one is ended first. */
const STOP_GRACE_MS = 5000

/** Runs the gateway of a file until a signal stops it. Rejects only if it cannot start. */
export async function runGateway(file: string, options: ConfigOptions): Promise<void> {
  for (const flag of HEAP_FLAGS) setFlagsFromString(flag)
  if (isWorker()) return serveAsWorker()
  const { config, notes } = inspectConfig(file, options)
  const log = openLog(config.log)
  const differences = notes.filter(({ kind }) => kind !== 'tuning').length
  if (differences > 0)
    log.warn(`${file} has ${differences} notes on how it behaves here. See them: stormless check ${file}`)

  const starting = start(config, (message) => log.error(message))
  let turn: Promise<unknown> = starting.catch(() => {})
  let stopping = false
  let { drainMs } = config.limits

  const reload = async () => {
    if (stopping) return
    try {
      const instance = await starting
      const next = inspectConfig(file, options).config
      if (next.workers !== config.workers) throw new Error('changing `workers` needs a restart')
      if (!isDeepStrictEqual(next.admin, config.admin)) throw new Error('changing `admin` needs a restart')
      await instance.reload(next)
      log.level = next.log.level
      drainMs = next.limits.drainMs
      log.info(`Reloaded ${file}; listening on ${instance.urls.join(', ')}`)
    } catch (error) {
      log.error(`Not reloaded, so the old configuration stays: ${(error as Error).message}`)
    }
  }
  const abort = () => {
    process.exitCode = 1
    endWorkers().then(() => process.exit())
  }
  // It does not wait for its turn, since a reload may be stuck.
  const stop = async () => {
    if (stopping) return abort()
    stopping = true
    log.info('Draining')
    setTimeout(() => {
      log.error('The drain did not end in time')
      abort()
    }, drainMs + STOP_GRACE_MS)
    await (await starting).close()
    process.exit()
  }
  process.on('SIGHUP', () => {
    turn = turn.then(reload)
  })
  process.on('SIGTERM', stop).on('SIGINT', stop)
  const { urls, adminUrl } = await starting
  if (adminUrl) log.info({ adminUrl }, `Status page and metrics at ${adminUrl}`)
  log.info({ urls }, `Listening on ${urls.join(', ')}`)
}

async function start(
  config: GatewayConfig,
  warn: (message: string) => void,
): Promise<Instance & { adminUrl?: string }> {
  const instance = await (config.workers > 1 ? startWorkers(config, warn) : startInstance(config))
  if (!config.admin) return instance
  const { withAdmin } = await import('../admin/server.ts')
  return withAdmin(instance, config)
}
