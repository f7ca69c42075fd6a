import { execFile } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'
import { hasChromium, launchChromium, openPage } from '../support/chromium.ts'
import { closedServer, serve } from '../support/http.ts'
import { findProgram, isInstalled } from '../support/programs.ts'

const root = new URL('../..', import.meta.url)
const SCRIPTS = { '/stormless.js': 'dist/browser.js', '/smoke.js': 'test/runtimes/smoke.js' }
const EXPECTED = {
  get: [200, 2, ''],
  post: [503, 1, ''],
  keyed: [200, 2, 'charge'],
  refused: 'attempts',
  runs: 1,
  deadline: true,
}

async function flakyEcho() {
  const requests = []
  const server = await serve(async (request, response) => {
    const { method, url, headers } = request
    if (url === '/' || url === '/favicon.ico') return response.end()
    if (SCRIPTS[url]) {
      return response.setHeader('content-type', 'text/javascript').end(readFileSync(new URL(SCRIPTS[url], root)))
    }
    const body = Buffer.concat(await request.toArray())
    const again = requests.some((earlier) => earlier.url === url)
    requests.push({ method, url, timeout: 'request-timeout-ms' in headers })
    response.writeHead(again ? 200 : 503, { 'access-control-allow-origin': '*' }).end(again ? body : '')
  })
  return { url: server.url, requests }
}

for (const [name, ...flags] of [
  ['bun', '--no-install', '-e'],
  ['deno', 'eval', '--no-lock'],
]) {
  const program = findProgram(name)
  test.skipIf(!isInstalled(program, name, `conda install -c conda-forge ${name}`))(`on ${name}`, async () => {
    const [server, closed] = [await flakyEcho(), await closedServer()]
    const script = `
      import * as stormless from './dist/index.js'
      import { smoke } from './test/runtimes/smoke.js'
      console.log(JSON.stringify(await smoke(stormless, '${server.url}', '${closed.url}')))`
    const env = { ...process.env, DENO_NO_UPDATE_CHECK: '1', DO_NOT_TRACK: '1' }
    const { stdout } = await promisify(execFile)(program, [...flags, script], { cwd: root, env })
    expect(JSON.parse(stdout)).toEqual(EXPECTED)
  })
}

test.skipIf(!hasChromium())('in Chromium, where a cross-origin GET causes no preflight', async () => {
  const [home, other, closed] = [await flakyEcho(), await flakyEcho(), await closedServer()]
  const browser = await launchChromium()
  onTestFinished(() => browser.close())
  const { page } = await openPage(browser, home.url)
  const results = await page.evaluate(`(async () => {
    const [stormless, { smoke }] = [await import('/stormless.js'), await import('/smoke.js')]
    await stormless.createFetch({ backoff: () => 1 })('${other.url}/cross')
    return smoke(stormless, '', '${closed.url}')
  })()`)
  expect(results).toEqual(EXPECTED)
  expect(home.requests[0].timeout).toBe(true)
  expect(other.requests).toEqual(Array(2).fill({ method: 'GET', url: '/cross', timeout: false }))
})
