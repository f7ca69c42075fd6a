import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'
import { exports } from '../../package.json'

async function run(script, ...flags) {
  const cwd = new URL('../..', import.meta.url)
  const { stdout } = await promisify(execFile)(process.execPath, [...flags, '--input-type=commonjs', '-e', script], {
    cwd,
  })
  return JSON.parse(stdout)
}

test('every entry point can be required', () => {
  const entries = Object.keys(exports).filter((entry) => entry !== '.' && !entry.endsWith('.json'))
  for (const entry of entries) {
    const file = `./dist/${entry.slice(2)}`
    expect(exports[entry]).toEqual({ 'module-sync': `${file}.js`, require: `${file}.cjs`, default: `${file}.js` })
  }
})

test('Node gives require() the same module as import', async () => {
  expect(await run("import('stormless').then((esm) => console.log(esm.retry === require('stormless').retry))")).toBe(
    true,
  )
})

test('where both builds load, they share deadlines, writes, requests and errors', async () => {
  const script = `(async () => {
    const [cjs, cjsNode] = [require('stormless'), require('stormless/node')]
    const thirdParty = Object.keys(require.cache).filter((file) => file.includes('node_modules'))
    const [esm, esmNode] = [await import('stormless'), await import('stormless/node')]
    const down = () => Promise.reject({ code: 'ECONNRESET' })
    const error = await esm.retry(() => cjs.policy().once(down)).catch((error) => error)

    const guard = esmNode.guard()
    const server = require('node:http').createServer((req, res) =>
      guard(req, res, () => {
        cjsNode.liftDeadline()
        res.writeHead(503).end()
      }))
    await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve))
    const response = await esm.createFetch()('http://127.0.0.1:' + server.address().port)
    server.close()

    console.log(JSON.stringify({
      thirdParty,
      twoBuilds: cjs.retry !== esm.retry,
      sharedDeadline: esm.withDeadline(60_000, cjs.timeLeft) <= 60_000,
      write: [error.reason, error.attempts, error instanceof cjs.RetryError],
      lifted: cjs.retryInfo(response).attempts,
    }))
  })()`
  expect(await run(script, '--no-experimental-require-module')).toEqual({
    thirdParty: [],
    twoBuilds: true,
    sharedDeadline: true,
    write: ['unsafe', 1, true],
    lifted: 1,
  })
})
