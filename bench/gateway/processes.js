// Starts the programs that the gateway's benchmarks measure, and reads their CPU time and memory from Linux's /proc.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { tsImport } from 'tsx/esm/api'

export const source = (path) => tsImport(`../../${path}`, import.meta.url)
export const { findProgram, launch, onFreePort, scratchFolder, terminate } = await source('test/support/programs.ts')

const CLI = fileURLToPath(new URL('../../dist/cli.js', import.meta.url))

/** A Node program, given its arguments for a free port. It must say when it is listening. */
export const startNode = (argumentsFor) =>
  onFreePort(async (port) => {
    const child = await launch(process.execPath, argumentsFor(port), /listening/i)
    return { url: `http://127.0.0.1:${port}`, pid: child.pid, child, stop: () => terminate(child) }
  })

/** `stormless gateway`, with defaults for all that `config` leaves out. */
export async function startStormless(config) {
  const folder = scratchFolder('bench')
  const file = join(folder, 'gateway.json')
  writeFileSync(file, JSON.stringify(config))
  const gateway = await startNode((port) => [CLI, 'gateway', file, '--listen', String(port)])
  return { ...gateway, stop: () => gateway.stop().then(() => rmSync(folder, { recursive: true })) }
}

/** User and kernel time of all the process's threads. */
export function cpuMicroseconds(pid) {
  const nanoseconds = (thread) => Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'utf8'), 10)
  return readdirSync(`/proc/${pid}/task`).reduce((total, thread) => total + nanoseconds(thread), 0) / 1000
}

/** `VmRSS` is the memory in use now, and `VmHWM` the most there has been. */
export const megabytes = (pid, field) =>
  (Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) * 1024) / 1e6
