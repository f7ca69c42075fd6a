// CPU time for gRPC through the gateway, beside nginx's grpc_pass, and memory while 1 GiB goes to a slow reader.
// Give patterns to run only the rows that match: node bench/grpc-gateway.bench.js Unary
//
// Method. A grpc-js client calls a grpc-js server through each proxy, which is one process with no access log and with
// connections kept on both sides. stormless runs as its command does, with every default protection on. The figure is
// the proxy's user and kernel time, all threads, for a fixed amount of work: the median of three rounds after a warm-up,
// with the proxies taking turns. Any call that fails or comes short ends the run.
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { Client, credentials } from '@grpc/grpc-js'
import { median, printTable } from './support/measure.js'
import { CLI, cpuMicroseconds, freePort, megabytes, scratchFolder, source, startNode } from './support/processes.js'

const { hasNginx, startNginx } = await source('test/support/nginx.ts')
const { writeCertificate } = await source('test/support/certificate.ts')
if (process.platform !== 'linux' || !hasNginx()) {
  console.log('Skipped: this needs Linux and nginx (apt install nginx).')
  process.exit(0)
}

const ROUNDS = 3
const TARGET = 3
const [KIB, GIB] = [1024, 2 ** 30]
const folder = scratchFolder('bench')
const tls = writeCertificate(folder, 'bench.test')
const same = (bytes) => bytes

function check(message, bytes) {
  if (message.length !== bytes) throw new Error(`A message had ${message.length} bytes, not ${bytes}`)
}

async function unary(client, count, bytes) {
  const call = promisify(client.makeUnaryRequest).bind(client, '/bench.Echo/Unary', same, same, Buffer.alloc(bytes))
  for (let done = 0; done < count; done++) check(await call({ deadline: Date.now() + 60_000 }), bytes)
}

async function chat(client, count, bytes) {
  const call = client.makeBidiStreamRequest('/bench.Echo/Chat', same, same)
  let done = 0
  call.write(Buffer.alloc(bytes))
  for await (const message of call) {
    check(message, bytes)
    if (++done < count) call.write(message)
    else call.end()
  }
}

async function download(client, count, bytes, afterMessage) {
  const request = Buffer.from(JSON.stringify({ count, bytes }))
  let done = 0
  for await (const message of client.makeServerStreamRequest('/bench.Echo/Download', same, same, request)) {
    check(message, bytes)
    await afterMessage?.(done)
    done++
  }
  if (done !== count) throw new Error(`${done} messages came, not ${count}`)
}

/** A title; what each caller does; the calls or messages in all, and their size; the callers, who share four connections. */
const ROWS = [
  ['Unary, 100 B', unary, 6400, 100, 32],
  ['Unary, 100 B, one at a time', unary, 1500, 100, 1],
  ['Unary, 100 B, TLS', unary, 4800, 100, 32],
  ['Unary, 256 KiB', unary, 320, 256 * KIB, 8],
  ['Duplex stream, 100 B echoed', chat, 12_800, 100, 32],
  ['Server stream, 64 KiB', download, 2000, 64 * KIB, 4],
]
/** V8 takes about this long to compile the path of a call. Until then one costs up to twice as much. */
const WARM_UP = ['', unary, 25_600, 100, 128]

const server = await startNode((port) => [fileURLToPath(new URL('support/grpc-echo.js', import.meta.url)), `${port}`])
const CONTENDERS = {
  stormless: (secure) =>
    startNode((plain) => {
      const upstreams = { echo: { servers: server.url, protocol: 'http2' } }
      const config = { listen: [plain, { address: secure, tls }], upstreams, routes: [{ path: '/', upstream: 'echo' }] }
      writeFileSync(join(folder, 'gateway.json'), JSON.stringify(config))
      return [CLI, 'gateway', join(folder, 'gateway.json')]
    }),
  nginx: (secure) =>
    startNginx(
      (plain) => `keepalive_requests 100000000; client_max_body_size 0; grpc_buffer_size 64k;
        upstream echo { server ${new URL(server.url).host}; keepalive 64; keepalive_requests 100000000; }
        server {
          listen 127.0.0.1:${plain} http2; listen 127.0.0.1:${secure} ssl http2;
          ssl_certificate ${tls.cert}; ssl_certificate_key ${tls.key}; ssl_protocols TLSv1.3;
          location / { grpc_pass echo; }
        }`,
    ),
}

function clientOf({ url, securePort }, isSecure) {
  const options = { 'grpc.enable_http_proxy': 0, 'grpc.use_local_subchannel_pool': 1 }
  if (!isSecure) return new Client(new URL(url).host, credentials.createInsecure(), options)
  const trust = credentials.createSsl(readFileSync(tls.cert))
  return new Client(`127.0.0.1:${securePort}`, trust, { ...options, 'grpc.ssl_target_name_override': 'bench.test' })
}

async function measure(proxy, [title, work, count, bytes, callers]) {
  const clients = Array.from({ length: 4 }, () => clientOf(proxy, title.includes('TLS')))
  const before = cpuMicroseconds(proxy.pid)
  await Promise.all(Array.from({ length: callers }, (_, index) => work(clients[index % 4], count / callers, bytes)))
  const spent = cpuMicroseconds(proxy.pid) - before
  for (const client of clients) client.close()
  return spent / count
}

/** The reader rests for 2 ms after each 256 KiB, and for a second before each quarter. */
async function memoryWhileStreaming(proxy) {
  const count = GIB / (64 * KIB)
  const client = clientOf(proxy)
  const peaks = [0, 0, 0, 0]
  const before = megabytes(proxy.pid, 'VmRSS')
  await download(client, count, 64 * KIB, async (done) => {
    if (done % 4 > 0) return
    await sleep(done % (count / 4) === 0 ? 1000 : 2)
    const quarter = Math.floor((4 * done) / count)
    peaks[quarter] = Math.max(peaks[quarter], megabytes(proxy.pid, 'VmRSS'))
  })
  client.close()
  const quarters = peaks.map((peak, index) => [`Quarter ${index + 1}`, peak.toFixed(0)])
  return { '': proxy.name, Before: before.toFixed(0), ...Object.fromEntries(quarters) }
}

const proxies = []
try {
  for (const [name, start] of Object.entries(CONTENDERS)) {
    const securePort = await freePort()
    proxies.push({ name, securePort, ...(await start(securePort)) })
  }
  const asked = new RegExp(process.argv.slice(2).join('|'))
  // First, or the memory that the other rows leave behind would hide any growth.
  if (asked.test('Memory')) {
    const title = 'Memory, peak MB, while 1 GiB streams to a slow reader (target: no growth from quarter to quarter)'
    printTable(title, [await memoryWhileStreaming(proxies[0])])
  }
  const table = []
  const rows = ROWS.filter(([title]) => asked.test(title))
  if (rows.length > 0) await measure(proxies[0], WARM_UP)
  for (const row of rows) {
    const samples = proxies.map(() => [])
    for (let round = 0; round <= ROUNDS; round++)
      for (const [index, proxy] of proxies.entries()) samples[index].push(await measure(proxy, row))
    const [ours, theirs] = samples.map((costs) => median(costs.slice(1)))
    const verdict = `${TARGET}: ${ours <= TARGET * theirs ? 'met' : 'missed'}`
    const costs = { stormless: ours.toFixed(1), nginx: theirs.toFixed(1) }
    table.push({ '': row[0], ...costs, '÷ nginx': (ours / theirs).toFixed(2), Target: verdict })
  }
  if (table.length > 0) printTable('CPU µs for each call or message', table)
} finally {
  await Promise.all([server, ...proxies].map((each) => each.stop()))
}
