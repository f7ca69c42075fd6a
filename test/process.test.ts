// The built package, as a program that depends on it meets it.
import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'
import { faulty } from './support/http.ts'

const HOUR = 3_600_000

/** A program that is still running after an hour-long timer was left behind is killed, and the test fails. */
async function output(program: string, type = 'module') {
  const options = { cwd: new URL('..', import.meta.url), timeout: 50_000 }
  const { stdout } = await promisify(execFile)(process.execPath, [`--input-type=${type}`, '-e', program], options)
  return stdout.trim()
}

test('the process exits when its last call has settled', async () => {
  const server = await faulty({ script: [503] })
  const program = `
    import { setTimeout } from 'node:timers/promises'
    import { createFetch, policy } from 'stormless'
    const options = { deadlineMs: ${HOUR}, concurrency: 1, backoff: () => 1 }
    const { retry } = policy(options)
    await Promise.all([retry(() => setTimeout(20)), retry(() => setTimeout(20))])
    console.log(await (await createFetch(options)('${server.url}')).text())`
  expect(await output(program)).toBe('ok')
})

test('a pending call keeps it alive', async () => {
  const program = `
    import { retry } from 'stormless'
    retry(() => new Promise(() => {}), { deadlineMs: 100 }).catch((error) => console.log(error.reason))`
  expect(await output(program)).toBe('deadline')
})

test('require() and import share one context', async () => {
  const program = `
    const required = require('stormless')
    import('stormless').then((imported) => console.log(required.withDeadline(${HOUR}, imported.timeLeft) <= ${HOUR}))`
  expect(await output(program, 'commonjs')).toBe('true')
})

const COMMANDS = ['', 'demo', 'gateway', 'check', 'simulate', 'drill', 'keys', 'keys list', 'keys resolve']
test.each(COMMANDS)('the help of `stormless %s` has an example', async (command) => {
  const args = ['dist/cli.js', ...command.split(' ').filter(Boolean), '--help']
  const { stdout } = await promisify(execFile)(process.execPath, args, { cwd: new URL('..', import.meta.url) })
  expect(stdout).toMatch(new RegExp(`\\nExamples?:\\n(.*\\n)*? +stormless ${command}`))
})
