import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, openSync, readFileSync, writeFileSync } from 'node:fs'
import { describe, expect, onTestFinished, test } from 'vitest'
import { command } from '../../../test/support/admin.ts'
import { writeFiles } from '../../../test/support/files.ts'
import { ask, dial, oneRoute } from '../../../test/support/gateway.ts'
import { faulty } from '../../../test/support/http.ts'
import { freePort } from '../../../test/support/programs.ts'
import { until } from '../../../test/support/waiting.ts'

const answering = (body, settings) => ({
  listen: 0,
  routes: [{ path: '/', respond: { status: 200, body } }],
  ...settings,
})
const workersOf = ({ child: { pid } }) =>
  readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8')
    .match(/\d+/g)
    .filter((pid) => readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes('cli.ts'))
    .map(Number)

function isRunning(pid) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'))
  } catch {
    return false
  }
}

async function withStuckWorker(drainMs) {
  const gateway = await command(answering('old', { workers: 2, limits: { drainMs } }))
  const [stuck] = workersOf(gateway)
  process.kill(stuck, 'SIGSTOP')
  onTestFinished(() => void (isRunning(stuck) && process.kill(stuck, 'SIGKILL')))
  return { ...gateway, stuck }
}

describe.runIf(process.platform === 'linux')('on a bad day', { timeout: 60_000 }, () => {
  test('a log that no one reads costs lines, which are counted, and no request', async () => {
    const settings = { admin: 0, log: { access: true }, limits: { headerBytes: 200_000 } }
    const gateway = await command(answering('ok', settings))
    const flood = async (count) => {
      while (count--) expect((await ask(gateway, `/${'x'.repeat(100_000)}`)).status).toBe(200)
    }
    gateway.child.stdout.pause()
    await flood(80)
    const counted = (await gateway.scrape()).sum('stormless_dropped_log_lines_total')
    gateway.child.stdout.resume()
    const { dropped } = await gateway.line(({ dropped }) => dropped)
    expect(dropped).toBe(counted)
    expect(gateway.lines.filter(({ event }) => event === 'request')).toHaveLength(80 - dropped)

    // It will end in the middle of a line.
    gateway.child.stdout.pause().removeAllListeners()
    await flood(20)
    gateway.child.kill('SIGTERM')
    expect(await once(gateway.child, 'exit')).toEqual([0, null])
  })

  test.each(['a full disk', 'a reader that has left'])('%s stops neither requests nor a drain', async (fault) => {
    const listen = await freePort()
    const file = writeFiles({ 'gateway.json': JSON.stringify(answering('ok', { listen, log: { access: true } })) })
    const full = openSync('/dev/full', 'w')
    const stdio = ['ignore', fault === 'a full disk' ? full : 'pipe', 'inherit']
    const child = spawn(process.execPath, ['--import', 'tsx', 'src/cli.ts', 'gateway', file], { stdio })
    onTestFinished(() => void child.kill('SIGKILL'))
    closeSync(full)
    child.stdout?.destroy()
    const gateway = { url: `http://127.0.0.1:${listen}` }
    await until(() => ask(gateway))
    for (let count = 0; count < 5; count++) expect((await ask(gateway)).text).toBe('ok')
    child.kill('SIGTERM')
    expect(await once(child, 'exit')).toEqual([0, null])
  })

  test.each([1, 2])('%i workers that run out of descriptors say so, and recover', async (workers) => {
    const gateway = await command(oneRoute(await faulty(), { workers, admin: 0 }))
    const pids = workers > 1 ? workersOf(gateway) : [gateway.child.pid]
    await gateway.scrape()
    for (const pid of pids) execFileSync('prlimit', [`--pid=${pid}`, '--nofile=64:64'])
    const clients = []
    await until(async () => {
      for (let count = 0; count < 20 && clients.length < 2000; count++) clients.push(await dial(gateway))
      expect(gateway.lines).toContainEqual(
        expect.objectContaining({ level: 'warn', msg: expect.stringMatching(/EMFILE/) }),
      )
    })
    expect((await gateway.scrape()).sum('stormless_workers')).toBe(workers)
    for (const { socket } of clients) socket.destroy()
    await until(async () => expect((await gateway.scrape()).sum('stormless_connections')).toBe(0))
    const answers = await Promise.all(Array.from({ length: 8 }, () => ask(gateway)))
    expect(answers.map(({ status }) => status)).toEqual(Array(8).fill(200))
  })

  test('a stuck worker strands no connection, holds up no reload, and is replaced', async () => {
    const gateway = await withStuckWorker(1000)
    for (let count = 0; count < 6; count++) expect((await ask(gateway)).text).toBe('old')
    writeFileSync(gateway.file, JSON.stringify(answering('new', { workers: 2 })))
    gateway.child.kill('SIGHUP')
    await until(async () => expect((await ask(gateway)).text).toBe('new'))
    expect(isRunning(gateway.stuck)).toBe(true)
    await gateway.line(({ msg }) => msg === `Worker ${gateway.stuck} is stuck; killing it`)
    await gateway.line(({ msg }) => msg.startsWith('Reloaded'))
    await until(() => expect(workersOf(gateway).filter((pid) => pid !== gateway.stuck)).toHaveLength(2))
  })

  test('SIGTERM ends a stuck worker, even in the middle of a reload', async () => {
    const gateway = await withStuckWorker(100)
    gateway.child.kill('SIGHUP')
    expect(await gateway.stop()).toEqual([0, null])
    expect(isRunning(gateway.stuck)).toBe(false)
  })

  test('a second signal leaves no stuck worker behind', async () => {
    const gateway = await withStuckWorker(60_000)
    gateway.stop()
    await gateway.line(({ msg }) => msg === 'Draining')
    expect(await gateway.stop()).toEqual([1, null])
    await until(() => expect(isRunning(gateway.stuck)).toBe(false))
  })
})
