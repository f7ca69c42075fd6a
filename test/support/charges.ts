import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { launch, onFreePort, terminate } from './programs.ts'

/** A TypeScript program that can be killed, and started again on the same port. */
export async function startProcess(argsFor: (port: number) => string[], ready: RegExp) {
  const run = (port: number) => launch(process.execPath, ['--import', 'tsx', ...argsFor(port)], ready)
  let { port, child } = await onFreePort(async (port) => ({ port, child: await run(port) }))
  return {
    url: `http://127.0.0.1:${port}`,
    kill: () => terminate(child),
    async restart() {
      child = await run(port)
    },
  }
}

/** Starts charge-service.ts, which says what the settings mean. */
export const startChargeService = (settings: object) =>
  startProcess(
    (port) => [join(import.meta.dirname, 'charge-service.ts'), JSON.stringify({ port, ...settings })],
    /listening/,
  )

/** Every execution so far. */
export const readLedger = (file: string) =>
  readFileSync(file, 'utf8')
    .split('\n')
    .filter(Boolean)
    .map((line) => ({ key: line.split(' ')[0], id: line.split(' ')[1] }))
