// Runs the sample that opens each task page, as its reader would: in a new folder, on the built package.
import { execFile } from 'node:child_process'
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'
import { parse } from 'yaml'
import { loadConfig } from '../src/config/load.ts'
import { startGateway } from '../src/gateway/gateway.ts'
import { writeFiles } from './support/files.ts'
import { ask, gatewayOf } from './support/gateway.ts'
import { faulty } from './support/http.ts'
import { root, samplesOf } from './support/manual.ts'
import { hasPostgres, startPostgres } from './support/postgres.ts'
import { launch, onFreePort, terminate } from './support/programs.ts'

const exec = promisify(execFile)

const sample = (page: string, languages = ['js', 'ts'], index = 0) =>
  samplesOf(`docs/${page}.md`).filter(({ language }) => languages.includes(language))[index].code

/** A folder with `main.mjs` and these files, from which stormless and our development packages can be imported. */
function project(code: string, files = {}): string {
  const outer = dirname(writeFiles({ 'package.json': '{}' }))
  symlinkSync(join(root, 'node_modules'), join(outer, 'node_modules'))
  const folder = join(outer, 'app')
  mkdirSync(join(folder, 'node_modules'), { recursive: true })
  symlinkSync(root, join(folder, 'node_modules/stormless'))
  for (const [name, text] of Object.entries({ 'main.mjs': code, ...files })) writeFileSync(join(folder, name), text)
  return folder
}

/** Runs a program to its end. It must print what its `Prints:` comments say, and nothing else. */
async function run(code: string, { files = {}, env = {} } = {}) {
  const options = { cwd: project(code, files), env: { ...process.env, ...env }, timeout: 50_000 }
  const { stdout } = await exec(process.execPath, ['main.mjs'], options)
  expect(stdout).toBe([...code.matchAll(/\/\/ Prints: (.*\n)/g)].map(([, line]) => line).join(''))
}

/** Starts a page's server on a free port, and gives the output of the page's curl commands. */
async function serveAndCall(page: string): Promise<string> {
  const port = await onFreePort(async (port) => {
    const cwd = project(sample(page).replace('listen(3000', `listen(${port}, '127.0.0.1'`))
    const server = await launch(process.execPath, ['main.mjs'], /Listening/, { cwd })
    onTestFinished(() => terminate(server))
    return port
  })
  const script = sample(page, ['sh']).replaceAll(':3000', `:${port}`)
  return (await exec('bash', ['-ec', script], { env: { PATH: process.env.PATH } })).stdout
}

test.each(['fetch', 'clients', 'testing'])('%s.md', (page) => run(sample(page)))

test('testing.md, on the virtual clock', () => run(sample('testing', ['js'], 2)))

test('grpc.md', () => run(sample('grpc'), { files: { 'stock.proto': sample('grpc', ['proto']) } }))

test.skipIf(!hasPostgres())('transactions.md', async () => {
  const postgres = await startPostgres()
  onTestFinished(postgres.stop)
  await run(sample('transactions'), { env: { DATABASE_URL: postgres.url } })
})

test('services.md', async () => {
  expect(await serveAndCall('services')).toMatch(/^\{"msLeft":\d{1,4}\}\{"title":"Gateway Timeout","status":504/)
})

test('idempotency.md', async () => {
  expect(await serveAndCall('idempotency')).toBe('{"charge":1}{"charge":1}')
})

test('batch.md', async () => {
  const api = await faulty({ script: [503, 400] })
  const given = `const api = '${api.url}', contacts = [{ id: 1 }, { id: 2 }, { id: 3 }]`
  await run(`${given}\n${sample('batch')}\nconsole.log(failed.length) // Prints: 1\n`)
  expect(api.received).toBe(4)
})

test('policy.md', () => {
  const given = `
    const calls = [], callerSignal = new AbortController().signal
    const [load, read, charge] = ['load', 'read', 'charge'].map((name) => () => calls.push(name))`
  return run(`${given}\n${sample('policy')}\nconsole.log(calls.join()) // Prints: load,read,charge\n`)
})

test('gateway.md', async () => {
  const [down, up] = [await faulty({ faults: [{ kind: 'error' }] }), await faulty()]
  const config = parse(sample('gateway', ['yaml']))
  for (const upstream of Object.values(config.upstreams)) upstream.servers = [down.url, up.url]
  const gateway = await gatewayOf({ ...config, listen: 0, admin: undefined })
  expect(await ask(gateway, `${config.routes[0].path}1`)).toMatchObject({ status: 200, text: 'ok' })
})

test('from-nginx.md', async () => {
  const [down, up] = [await faulty({ faults: [{ kind: 'error' }] }), await faulty()]
  const text = sample('from-nginx', ['nginx']).replace(':8081;', `:${down.port};`).replace(':8082;', `:${up.port};`)
  const gateway = await startGateway(loadConfig(writeFiles({ 'orders.conf': text }), { listen: '127.0.0.1:0' }))
  onTestFinished(() => gateway.close(0))
  expect(await ask(gateway, '/orders/1')).toMatchObject({ status: 200, text: 'ok' })
  expect(up.requests[0].path).toBe('/1')
})

test('lab.md', async () => {
  const cwd = project('')
  const [, , ...args] = sample('lab', ['sh']).trim().split(' ')
  const { stdout } = await exec(process.execPath, [join(root, 'dist/cli.js'), ...args], { cwd })
  expect(stdout).toContain('stormless')
  expect(existsSync(join(cwd, 'report.html'))).toBe(true)
})
