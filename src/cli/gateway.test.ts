import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { writeFiles } from '../../test/support/files.ts'
import { ask, oneRoute } from '../../test/support/gateway.ts'
import { faulty, serve } from '../../test/support/http.ts'
import { until } from '../../test/support/waiting.ts'

function run(...args) {
  const child = spawn(process.execPath, ['--import', 'tsx', 'src/cli.ts', 'gateway', ...args])
  onTestFinished(() => void child.kill('SIGKILL'))
  let output = ''
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk) => {
      output += chunk
    })
  }
  const says = (pattern) => until(() => pattern.exec(output) ?? expect.fail(`No ${pattern} in: ${output}`))
  const status = once(child, 'close').then(([code]) => code)
  return { child, says, status, listening: async () => ({ url: (await says(/Listening on (http:[\d/.:]+)/))[1] }) }
}

const json = (...config) => JSON.stringify(oneRoute(...config))

test.each([1, 2])('with %i workers it reloads on SIGHUP, keeps a good file, and drains on SIGTERM', async (workers) => {
  const [first, second] = [await faulty({ body: 'first' }), await serve()]
  const settings = { workers, route: { deadlineMs: 'Infinity' } }
  const file = writeFiles({ 'gateway.json': json(first, settings) })
  const { child, says, status, listening } = run(file)
  const gateway = await listening()
  const reload = (text, message) => {
    writeFileSync(file, text)
    child.kill('SIGHUP')
    return says(message)
  }

  await reload('{ "rutes": [] }', /Not reloaded.*gateway.json:1/s)
  await reload(json(second, { ...settings, listen: [0, first.port] }), /Not reloaded.*EADDRINUSE/)
  await reload(json(second, { workers: 3 }), /needs a restart/)
  for (let count = 0; count < 4; count++) expect((await ask(gateway)).text).toBe('first')

  await reload(json(second, settings), /Reloaded/)
  const held = []
  second.server.on('request', (_, response) => held.push(response))
  const answers = Promise.all([ask(gateway), ask(gateway)])
  await until(() => expect(held).toHaveLength(2))
  child.kill('SIGTERM')
  await says(/Draining/)
  for (const response of held) response.end('second')
  expect((await answers).map(({ text }) => text)).toEqual(['second', 'second'])
  expect(await status).toBe(0)
})

test.runIf(process.platform === 'linux')('a worker that dies is replaced', async () => {
  const { child, says, listening } = run(writeFiles({ 'gateway.json': json(await faulty(), { workers: 2 }) }))
  const gateway = await listening()
  const workers = () =>
    readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, 'utf8')
      .match(/\d+/g)
      .filter((pid) => readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes('cli.ts'))
  process.kill(Number(workers()[0]), 'SIGKILL')
  await says(/A worker ended with SIGKILL/)
  expect((await ask(gateway)).status).toBe(200)
  await until(() => expect(workers()).toHaveLength(2))
})

test('a wrong file gets its line, its cause and status 2', async () => {
  const { says, status } = run(writeFiles({ 'gateway.yaml': 'routes:\n  - path: /\n    upstraem: app\n' }))
  expect(await status).toBe(2)
  await says(/gateway.yaml:3: .*did you mean "upstream"/)
})

test.each([1, 2])('with %i workers, a port in use gets status 1', async (workers) => {
  const server = await faulty()
  const { says, status } = run(writeFiles({ 'gateway.json': json(server, { workers }) }), '--listen', `${server.port}`)
  expect(await status).toBe(1)
  await says(/cannot start.*EADDRINUSE/)
})
