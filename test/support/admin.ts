import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { expect, onTestFinished } from 'vitest'
import { parseConfig } from '../../src/config/load.ts'
import { withAdmin } from '../../src/gateway/admin/server.ts'
import { startInstance } from '../../src/gateway/process/instance.ts'
import { writeFiles } from './files.ts'
import { findProgram, isInstalled } from './programs.ts'
import { until } from './waiting.ts'

export const promtool = findProgram('promtool')
export const prometheus = findProgram('prometheus')
export const hasPromtool = () => isInstalled(promtool, 'promtool', 'apt-get install prometheus')

function readers(adminUrl) {
  const get = (path, init) => fetch(adminUrl + path, init)
  async function scrape() {
    const text = await (await get('/metrics')).text()
    const samples = [...text.matchAll(/^(\w+)(\{.*\})? (\S+)$/gm)]
    /** The sum of the series whose labels hold `label`. */
    function sum(name, label = '') {
      const found = samples.filter(([, family, labels = '']) => family === name && labels.includes(label))
      expect(found, `${name} ${label}`).not.toEqual([])
      return found.reduce((total, sample) => total + Number(sample[3]), 0)
    }
    return { text, sum }
  }
  return { adminUrl, get, scrape, status: async (query = '') => (await get(`/status.json${query}`)).json() }
}

/** A silent gateway with an admin port, in this process. It closes with the test. */
export async function watched(input, { lifecycle, clock } = {}) {
  const configOf = (each) => parseConfig({ admin: 0, log: { level: 'silent' }, limits: { drainMs: 60_000 }, ...each })
  const gateway = await withAdmin(await startInstance(configOf(input)), configOf(input), lifecycle, clock)
  onTestFinished(gateway.close)
  const reload = (next) => gateway.reload(configOf(next))
  return { url: gateway.urls[0], close: gateway.close, reload, ...readers(gateway.adminUrl) }
}

/** The gateway's command, whose log fills `lines`. It is stopped with the test. */
export async function command(input, { args = [], env = {} } = {}) {
  const file = writeFiles({ 'gateway.json': JSON.stringify(input) })
  const child = spawn(process.execPath, ['--import', 'tsx', 'src/cli.ts', 'gateway', file, ...args], {
    env: { ...process.env, ...env },
  })
  onTestFinished(() => void child.kill('SIGKILL'))
  const lines = []
  createInterface(child.stdout).on('line', (line) => lines.push(JSON.parse(line)))
  const closed = once(child, 'close')
  const line = (find) => until(() => lines.find(find) ?? expect.fail(`Not in the log: ${JSON.stringify(lines)}`))
  const { urls } = await line(({ urls }) => urls)
  const stop = () => child.kill('SIGTERM') && closed
  return { url: urls[0], file, child, lines, line, stop, ...readers(lines.find((each) => each.adminUrl)?.adminUrl) }
}
