import { execFile } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { createServer as createTlsServer } from 'node:https'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { describe, expect, onTestFinished, test } from 'vitest'
import { brokenHttp, brokenHttp2, listen, localCertificate } from '../support/broken-servers.ts'
import { writeCertificate } from '../support/certificate.ts'
import { hasChromium, launchChromium, openPage } from '../support/chromium.ts'
import { closedServer, serve } from '../support/http.ts'
import { findProgram, isInstalled, scratchFolder } from '../support/programs.ts'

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

const RUNTIMES = {
  Node: [process.execPath, '--input-type=module', '-e'],
  Bun: [findProgram('bun'), '--no-install', '-e'],
  Deno: [fileURLToPath(new URL('node_modules/.bin/deno', root)), 'eval', '--no-lock'],
}

for (const [name, [program, ...flags]] of Object.entries(RUNTIMES)) {
  describe.skipIf(!isInstalled(program, name, 'conda install -c conda-forge bun'))(`on ${name}`, () => {
    /** Calls a function of smoke.js with the library and `args`. */
    async function run(check, ...args) {
      const script = `
        import * as stormless from './dist/index.js'
        import { ${check} } from './test/runtimes/smoke.js'
        console.log(JSON.stringify(await ${check}(stormless, ...${JSON.stringify(args)})))`
      const trust = { NODE_EXTRA_CA_CERTS: localCertificate().file, DENO_CERT: localCertificate().file }
      const env = { ...process.env, ...trust, DENO_NO_UPDATE_CHECK: '1', DO_NOT_TRACK: '1' }
      return JSON.parse((await promisify(execFile)(program, [...flags, script], { cwd: root, env })).stdout)
    }

    test('calls are retried by the rules', async () => {
      expect(await run('smoke', (await flakyEcho()).url, (await closedServer()).url)).toEqual(EXPECTED)
    })

    test('a read is repeated after any break, and a write only if it cannot have left', async () => {
      const urls = { ...(await brokenHttp()), closed: (await closedServer()).url }
      expect(await run('countAttempts', urls)).toEqual({
        closed: [2, 2],
        handshakeEnded: [2, 2],
        // Bun does not say when the reset came.
        handshakeReset: [2, name === 'Bun' ? 1 : 2],
        dropped: [2, 1],
        reset: [2, 1],
        cutLength: [2, 1],
        cutChunks: [2, 1],
        cutAfterClose: [2, 1],
      })
    })

    test('a keyless write is sent once when a reused connection breaks, with its type and length', async () => {
      const seen = []
      const { url } = await serve(async (request, response) => {
        if (request.method === 'GET') return response.end()
        const { 'content-type': type, 'content-length': length } = request.headers
        seen.push([type?.split(';')[0], length, `${Buffer.concat(await request.toArray())}`])
        request.socket.destroy()
      })
      expect(await run('writeAfterRead', url)).toEqual(Array(4).fill('unknown'))
      expect(seen).toEqual([
        // Bun never gives a string a type.
        [name === 'Bun' ? undefined : 'text/plain', '1', 'a'],
        ['application/x-www-form-urlencoded', '3', 'a=1'],
        [undefined, '1', 'a'],
        // Deno sends an empty Blob in chunks.
        [undefined, name === 'Deno' ? undefined : '0', ''],
      ])
    })

    const speaksHttp2 = name === 'Deno' || (name === 'Node' && Number.parseInt(process.versions.node, 10) >= 26)
    test.runIf(speaksHttp2)('the same holds over HTTP/2', async () => {
      const expected = { refused: [2, 2], internalError: [2, 1], cancelled: [2, 1], goAway: [2, 1] }
      expect(await run('countAttempts', await brokenHttp2())).toEqual(expected)
    })

    test('a certificate that is not trusted is not retried', async () => {
      const { cert, key } = writeCertificate(scratchFolder('runtimes'), 'localhost')
      const port = await listen(createTlsServer({ cert: readFileSync(cert), key: readFileSync(key) }))
      expect(await run('countAttempts', { untrusted: `https://localhost:${port}` })).toEqual({ untrusted: [1, 1] })
    })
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
