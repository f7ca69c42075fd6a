// The gateway under faults, on loopback. Name cases to run only those: node bench/gateway-faults.bench.js hung
//
// Method. The gateway runs as its command, in a process of its own, with default settings unless a row says otherwise.
// Requests are evenly spaced and do not wait for each other; one succeeds if it gets a whole 200. In the rolling restart
// each of three servers in turn drops its connections and closes its port for a second, half the requests are POSTs
// with a number in the body, and SIGHUP comes while the second server is down. Memory is the gateway's peak resident
// size, less its size after one small request.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { Readable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { faultyServer } from 'stormless/testing'
import { Agent, request } from 'undici'
import { printTable } from './support/measure.js'
import { megabytes, source, startStormless } from './support/processes.js'

const { runLoad } = await source('src/lab/load.ts')
const dispatcher = new Agent()
const MIB = Buffer.alloc(1 << 20)
const GIB = 1 << 30
const percent = ({ succeeded, calls }) => `${((100 * succeeded) / calls).toFixed(2)}%`

const gatewayTo = (servers, route) =>
  startStormless({
    upstreams: { app: { servers: servers.map(({ url }) => url) } },
    routes: [{ path: '/', upstream: 'app', ...route }],
  })

async function succeeds({ url }, options) {
  const { statusCode, body } = await request(url, { dispatcher, ...options })
  await body.bytes()
  return statusCode === 200
}

async function oneHung(route) {
  const servers = await Promise.all([[{ kind: 'hang' }], []].map((faults) => faultyServer({ latencyMs: 10, faults })))
  const gateway = await gatewayTo(servers, route)
  const load = await runLoad({ rate: 200, durationMs: 30_000 }, () => succeeds(gateway))
  await Promise.all([gateway.stop(), ...servers.map((server) => server.close())])
  return {
    settings: JSON.stringify(route),
    requests: load.calls,
    failed: load.calls - load.succeeded,
    succeed: percent(load),
    'sent to the hung server': servers[0].received,
    'generator lag, ms': load.worstLagMs.toFixed(0),
  }
}

async function hung() {
  const rows = await Promise.all([{}, { attemptTimeoutMs: 500 }].map(oneHung))
  printTable('One hung server of two, 200 GETs a second for 30 s', rows)
}

async function restart() {
  const arrivals = new Map()
  const script = ({ method, body }) => {
    if (method === 'POST') arrivals.set(`${body}`, (arrivals.get(`${body}`) ?? 0) + 1)
  }
  const servers = await Promise.all([0, 1, 2].map(() => faultyServer({ latencyMs: 10, script, record: 0 })))
  const gateway = await gatewayTo(servers)
  let reloads = 0
  gateway.child.stdout.on('data', (line) => line.includes('Reloaded') && reloads++)
  const failed = { GET: 0, POST: 0 }
  for (const [index, server] of servers.entries())
    server.play({ kind: 'restart', atMs: 2000 + index * 2500, forMs: 1000 })
  setTimeout(() => gateway.child.kill('SIGHUP'), 5000)
  const load = await runLoad({ rate: 1000, durationMs: 10_000 }, async (index) => {
    const options = index % 2 ? { method: 'POST', body: String(index) } : { method: 'GET' }
    if (!(await succeeds(gateway, options).catch(() => false))) failed[options.method]++
  })
  await Promise.all([gateway.stop(), ...servers.map((server) => server.close())])
  printTable('A rolling restart of three servers, 1,000 requests a second for 10 s', [
    {
      requests: load.calls,
      reloads,
      'failed GETs': failed.GET,
      'repeated POSTs': [...arrivals.values()].filter((count) => count > 1).length,
      'POSTs cut off by a restart': failed.POST,
    },
  ])
}

const gibibyte = () => Readable.from(Array(GIB / MIB.length).fill(MIB))

/** `pauseMs` is taken after every 32 MiB. */
async function countBytes(stream, pauseMs = 0) {
  let bytes = 0
  for await (const { length } of stream) {
    if (pauseMs && (bytes + length) >> 25 > bytes >> 25) await sleep(pauseMs)
    bytes += length
  }
  return bytes
}

async function memory() {
  if (process.platform !== 'linux') return console.log('Skipped: measuring memory needs Linux.')
  const server = createServer(async (incoming, response) => {
    if (incoming.url === '/download') await pipeline(gibibyte(), response)
    else response.end(String(await countBytes(incoming)))
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const transfers = {
    '1 GiB upload': async (url) => (await request(url, { dispatcher, method: 'PUT', body: gibibyte() })).body.json(),
    '1 GiB download, slow reader': async (url) =>
      countBytes((await request(`${url}/download`, { dispatcher })).body, 200),
  }
  const rows = []
  for (const [transfer, run] of Object.entries(transfers)) {
    const gateway = await gatewayTo([{ url: `http://127.0.0.1:${server.address().port}` }])
    await succeeds(gateway)
    const before = megabytes(gateway.pid, 'VmRSS')
    const bytes = await run(gateway.url)
    if (bytes !== GIB) throw new Error(`${transfer} moved ${bytes} bytes`)
    const growth = megabytes(gateway.pid, 'VmHWM') - before
    rows.push({ transfer, 'MB before': before.toFixed(0), 'MB grown': growth.toFixed(0) })
    await gateway.stop()
  }
  server.close()
  printTable('Memory', rows)
}

const CASES = { hung, restart, memory }
const asked = process.argv.slice(2)
for (const name of asked.length > 0 ? asked : Object.keys(CASES)) await CASES[name]()
await dispatcher.close()
