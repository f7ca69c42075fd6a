// Starts the programs that benchmarks measure, and reads their CPU time and memory from Linux's /proc.
import { execFile } from 'node:child_process'
import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { tsImport } from 'tsx/esm/api'

export const source = (path) => tsImport(`../../${path}`, import.meta.url)
export const { findProgram, freePort, launch, onFreePort, scratchFolder, terminate } =
  await source('test/support/programs.ts')

export const CLI = fileURLToPath(new URL('../../dist/cli.js', import.meta.url))

/** A Node program, given its arguments for a free port. It must say when it is listening. */
export const startNode = (argumentsFor) =>
  onFreePort(async (port) => {
    const child = await launch(process.execPath, argumentsFor(port), /listening/i)
    return { url: `http://127.0.0.1:${port}`, pid: child.pid, child, stop: () => terminate(child) }
  })

/** `stormless gateway`, with defaults for all that `config` leaves out. */
export function startStormless(config) {
  const file = join(scratchFolder('bench'), 'gateway.json')
  writeFileSync(file, JSON.stringify(config))
  return startNode((port) => [CLI, 'gateway', file, '--listen', String(port)])
}

/** Keeps 32 connections busy, and gives the number of requests answered. Any that fails is an error. */
export async function wrk(url, seconds, ...more) {
  const { stdout } = await promisify(execFile)('wrk', [
    '-t1',
    '-c32',
    `-d${seconds}s`,
    '--timeout',
    '10s',
    ...more,
    url,
  ])
  if (/Non-2xx|Socket errors/.test(stdout)) throw new Error(`Requests to ${url} failed:\n${stdout}`)
  return Number(/(\d+) requests in/.exec(stdout)[1])
}

/** User and kernel time of all the process's threads. */
export function cpuMicroseconds(pid) {
  const nanoseconds = (thread) => Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'utf8'), 10)
  return readdirSync(`/proc/${pid}/task`).reduce((total, thread) => total + nanoseconds(thread), 0) / 1000
}

/** `VmRSS` is the memory in use now, and `VmHWM` the most there has been. */
export const megabytes = (pid, field) =>
  (Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) * 1024) / 1e6
