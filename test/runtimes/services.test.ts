// One process serves every test of a runtime, since what goes wrong on Workers goes wrong between requests.
import { writeFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { build } from 'esbuild'
import { beforeAll, describe, expect, test } from 'vitest'
import { createFetch } from '../../src/index.ts'
import { closedServer, faulty, serve } from '../support/http.ts'
import { findProgram, isInstalled, launch, onFreePort, scratchFolder } from '../support/programs.ts'
import { latch, until } from '../support/waiting.ts'

const root = join(import.meta.dirname, '../..')
const service = join(import.meta.dirname, 'service.js')
const env = { ...process.env, DENO_NO_UPDATE_CHECK: '1', DO_NOT_TRACK: '1' }

async function onWorkerd(port) {
  const folder = scratchFolder('workerd')
  // Wrangler bundles with these conditions.
  const conditions = ['workerd', 'worker', 'browser']
  const outfile = join(folder, 'service.js')
  await build({
    entryPoints: [service],
    outfile,
    bundle: true,
    format: 'esm',
    conditions,
    external: ['node:*'],
    logLevel: 'error',
  })
  const { default: program, compatibilityDate } = createRequire(import.meta.url)('workerd')
  writeFileSync(
    join(folder, 'config.capnp'),
    `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      services = [
        (name = "main", worker = (
          modules = [(name = "service.js", esModule = embed "service.js")],
          compatibilityDate = "${compatibilityDate}",
        )),
        (name = "internet", network = (allow = ["127.0.0.1/32"])),
      ],
      sockets = [(name = "http", address = "127.0.0.1:${port}", http = (), service = "main")],
    );`,
  )
  await launch(program, ['serve', '--control-fd=1', 'config.capnp'], /"listen"/, { cwd: folder })
}

const bun = findProgram('bun')
const script = (serving) => `import service from './test/runtimes/service.js'; ${serving}; console.log('Ready')`
const RUNTIMES = {
  workerd: onWorkerd,
  Bun(port) {
    const serving = script(`Bun.serve({ ...service, hostname: '127.0.0.1', port: ${port} })`)
    return launch(bun, ['--no-install', '-e', serving], /Ready/, { cwd: root, env })
  },
  Deno(port) {
    const serving = script(`Deno.serve({ hostname: '127.0.0.1', port: ${port} }, service.fetch)`)
    return launch(join(root, 'node_modules/.bin/deno'), ['eval', '--no-lock', serving], /Ready/, { cwd: root, env })
  },
}
if (!isInstalled(bun, 'Bun', 'conda install -c conda-forge bun')) delete RUNTIMES.Bun

describe.each(Object.keys(RUNTIMES))('a service on %s', (name) => {
  let origin: string
  beforeAll(() =>
    onFreePort(async (port) => {
      await RUNTIMES[name](port)
      origin = `http://127.0.0.1:${port}`
    }),
  )
  const ask = (path, to = '', init = {}, send = fetch) => send(`${origin}${path}?to=${to}`, init)
  const statusOf = async (path, to?, init?) => (await ask(path, to, init)).status
  const within = (ms) => ({ headers: { 'request-timeout-ms': `${ms}` } })

  /** Answers 503 to the first request for each path. */
  function flaky() {
    const seen = new Set()
    return serve((req, res) => {
      res.writeHead(seen.has(req.url) ? 200 : 503).end()
      seen.add(req.url)
    })
  }

  /** Echoes each body, once `release` opens. */
  async function holding() {
    const [release, bodies] = [latch(), []]
    const { url } = await serve(async (req, res) => {
      const body = await text(req)
      bodies.push(body)
      await release
      res.end(body)
    })
    return { url, release, bodies }
  }

  test("the caller's deadline reaches the handler and its calls", async () => {
    const leaf = await faulty({})
    expect(await (await ask('/time', '', within(40_000))).json()).toBeLessThanOrEqual(40_000)
    await ask('/forward', leaf.url, within(40_000))
    expect(Number(leaf.requests[0].headers['request-timeout-ms'])).toBeLessThanOrEqual(40_000)
    expect(await statusOf('/time', '', within(0))).toBe(504)
  })

  test('a backoff and a deadline fire in one request after another', async () => {
    const { url } = await flaky()
    for (let n = 0; n < 3; n++) {
      expect([await statusOf('/forward', `${url}/${n}`), await statusOf('/hang')]).toEqual([200, 504])
    }
  })

  test('a backoff and a deadline fire in requests that overlap, while others end', async () => {
    const { url } = await flaky()
    const round = (n) => [statusOf('/forward', `${url}/${n}`), statusOf('/time'), statusOf('/hang')]
    expect(await Promise.all([0, 1, 2].flatMap(round))).toEqual(Array(3).fill([200, 200, 504]).flat())
  })

  test('a dead leaf gets the attempts of one layer', async () => {
    const leaf = await faulty({ script: () => 503 })
    const response = await ask('/forward', leaf.url, {}, createFetch({ deadlineMs: 40_000 }))
    expect([response.status, leaf.received]).toEqual([503, 3])
  })

  test('a keyless POST is sent once when its connection breaks', async () => {
    const leaf = await faulty({ script: [200, 'drop'] })
    await ask('/forward', leaf.url)
    const { status, headers } = await ask('/forward', leaf.url, { method: 'POST', body: 'charge' })
    expect([status, headers.get('x-should-retry'), leaf.received]).toEqual([502, 'false', 2])
  })

  test('a refused connection is retried', async () => {
    const { status, headers } = await ask('/forward', (await closedServer()).url)
    // Workers do not say that nothing was sent.
    expect([status, headers.get('x-should-retry')]).toEqual([name === 'workerd' ? 502 : 503, 'false'])
  })

  test('a read is retried when its connection breaks', async () => {
    const leaf = await faulty({ script: ['drop'] })
    expect([await statusOf('/forward', leaf.url), leaf.received]).toEqual([200, 2])
  })

  test.each([
    ['at the guard', '/single'],
    ["at a client's limit", '/limited'],
  ])('a request that waits %s is started by the end of another, once', async (_, path) => {
    const { url, release, bodies } = await holding()
    const send = async (body, ms = 40_000) => (await ask(path, url, { method: 'POST', body, ...within(ms) })).text()
    const answers = [send('a')]
    await until(() => expect(bodies).toEqual(['a']))
    answers.push(send('b'), send('c'))
    expect(await statusOf(path, url, within(200))).toBe(503)
    expect(bodies).toEqual(['a'])
    release.open()
    expect(await Promise.all(answers)).toEqual(['a', 'b', 'c'])
    expect(bodies.sort()).toEqual(['a', 'b', 'c'])
  })

  test('a keyed write whose client leaves runs to its end, and the retry gets its answer', async () => {
    const { url, release, bodies } = await holding()
    const write = { method: 'POST', headers: { 'idempotency-key': 'k' }, body: 'charge' }
    const leaving = new AbortController()
    ask('/keyed', url, { ...write, signal: leaving.signal }).catch(() => {})
    await until(() => expect(bodies).toEqual(['charge']))
    leaving.abort()
    expect(await statusOf('/keyed', url, write)).toBe(409)
    release.open()
    const retried = await ask('/keyed', url, write, createFetch({ deadlineMs: 40_000 }))
    expect([await retried.text(), retried.headers.get('idempotent-replayed')]).toEqual(['charge', 'true'])
    expect(bodies).toEqual(['charge'])
  })
})
