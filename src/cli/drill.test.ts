import { fork } from 'node:child_process'
import { once } from 'node:events'
import { expect, onTestFinished, test } from 'vitest'
import { stormless } from '../../test/support/cli.ts'
import { expectOk, startService, withStack } from '../../test/support/drill.ts'
import { faulty } from '../../test/support/http.ts'
import { terminate } from '../../test/support/programs.ts'
import { loadConfig } from '../config/load.ts'
import { startGateway } from '../gateway/gateway.ts'

async function cli(...args) {
  const result = await stormless(['drill', ...args])
  // Another test has taken the port, and `withStack` will try a new one.
  if (result.stderr.includes('already in use')) throw new Error(result.stderr)
  return result
}

const drill = (build, flags) =>
  withStack(build, (url, port) => cli(url, '--port', `${port}`, '--settle-ms', '1', ...flags.split(' ')))

const plain = (url) => startService(() => expectOk(fetch(url)))

async function startExample(file, env) {
  const child = fork(`examples/chain/${file}`, { env: { ...process.env, ...env }, execArgv: [] })
  onTestFinished(() => terminate(child))
  return (await once(child, 'message'))[0]
}

async function exampleChain(stock) {
  const ORDERS_URL = await startExample('orders.js', { STOCK_URL: new URL(stock).origin })
  const SHOP_URL = await startExample('shop.js', { ORDERS_URL })
  const config = loadConfig('examples/chain/gateway.yaml', { env: { SHOP_URL, PORT: '0' } })
  // A busy machine could use up the example's 2 s.
  for (const route of config.routes) route.deadlineMs = 25_000
  const gateway = await startGateway(config)
  onTestFinished(() => gateway.close(0))
  return `${gateway.url}/checkout`
}

test('the example chain passes', async () => {
  const only = ['deadlines', 'client-errors', 'amplification', 'retry-after']
  const { status, stdout } = await drill(exampleChain, `--only ${only.join(' ')} --retry-after-s 1 --strict --json`)
  expect(JSON.parse(stdout).findings).toMatchObject(only.map(() => ({ verdict: 'pass' })))
  expect(stdout).toContain('caused 3×')
  expect(status).toBe(0)
})

test('a failed check prints its fix and exits with 1', async () => {
  const twice = (url) => startService(() => expectOk(fetch(url)).catch(() => expectOk(fetch(url))))
  const { status, stdout } = await drill(twice, '--only client-errors')
  expect(stdout).toMatch(/Failed +client-errors.*FAIL +client-errors.*Fix: /s)
  expect(status).toBe(1)
})

test("a stack that only lacks stormless's headers gets advice, and exits with 0", async () => {
  const { status, stdout } = await drill(plain, '--only deadlines client-errors amplification')
  expect(stdout).toMatch(/advice +deadlines.*Fix: /s)
  expect(status).toBe(0)
})

test('what was not observed fails only under --strict', async () => {
  const results = await Promise.all([drill(plain, '--only keys'), drill(plain, '--only keys --strict')])
  expect(results.map(({ status }) => status)).toEqual([0, 1])
})

test('an entry that is not wired to the stand-in gets no load', async () => {
  const entry = await faulty({})
  const { status, stderr } = await drill(() => entry.url, '--post /')
  expect([status, stderr]).toEqual([2, expect.stringContaining('no request reached the stand-in')])
  expect(entry.requests.map(({ method }) => method)).toEqual(['GET'])
})

test('a bad option is named, with status 2', async () => {
  const { status, stderr } = await drill(plain, '--rate 5000')
  expect([status, stderr]).toEqual([2, expect.stringMatching(/--rate.*from 1 to 1000/)])
})
