import { inspectConfig, type LoadOptions } from '../config/load.ts'
import { startInstance } from './instance.ts'
import { isWorker, serveAsWorker, startWorkers } from './workers.ts'

const info = (message: string) => console.log(message)
const warn = (message: string) => console.error(message)

/** Runs the gateway of a file until a signal stops it. Rejects only if it cannot start. */
export async function runGateway(file: string, options: LoadOptions): Promise<void> {
  if (isWorker()) return serveAsWorker()
  const { config, notes } = inspectConfig(file, options)
  const differences = notes.filter(({ kind }) => kind !== 'tuning').length
  if (differences > 0)
    warn(`${file} has ${differences} notes on how it behaves here. See them: stormless check ${file}`)

  const starting = config.workers > 1 ? startWorkers(config, warn) : startInstance(config)
  let turn: Promise<unknown> = starting.catch(() => {})
  let stopping = false

  const reload = async () => {
    try {
      const instance = await starting
      const next = inspectConfig(file, options).config
      if (next.workers !== config.workers) throw new Error('changing `workers` needs a restart')
      await instance.reload(next)
      info(`Reloaded ${file}; listening on ${instance.urls.join(', ')}`)
    } catch (error) {
      warn(`Not reloaded, so the old configuration stays: ${(error as Error).message}`)
    }
  }
  const stop = async () => {
    info('Draining')
    await (await starting).close()
    process.exit(0)
  }
  const onStopSignal = () => {
    if (stopping) process.exit(1)
    stopping = true
    turn = turn.then(stop)
  }
  process.on('SIGHUP', () => {
    if (!stopping) turn = turn.then(reload)
  })
  process.on('SIGTERM', onStopSignal).on('SIGINT', onStopSignal)
  info(`Listening on ${(await starting).urls.join(', ')}`)
}
