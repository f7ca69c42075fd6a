import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { launch, onFreePort, terminate } from './programs.ts'

/** Starts charge-service.ts, which says what the settings mean. */
export async function startChargeService(settings: object) {
  const file = join(import.meta.dirname, 'charge-service.ts')
  const run = (port: number) =>
    launch(process.execPath, ['--import', 'tsx', file, JSON.stringify({ port, ...settings })], /listening/)
  let { port, child } = await onFreePort(async (port) => ({ port, child: await run(port) }))
  return {
    url: `http://127.0.0.1:${port}`,
    kill: () => terminate(child),
    async restart() {
      child = await run(port)
    },
  }
}

/** Every execution so far. */
export const readLedger = (file: string) =>
  readFileSync(file, 'utf8')
    .split('\n')
    .filter(Boolean)
    .map((line) => ({ key: line.split(' ')[0], id: line.split(' ')[1] }))
