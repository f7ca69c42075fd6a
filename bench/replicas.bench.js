// Bad replicas and a rolling deploy, beside nginx and HAProxy. Name cases to run only those: node bench/replicas.bench.js deploy
//
// Method. Every proxy is a process of its own, with three servers of its own, and all run at once. Requests do not wait
// for each other, and arrive at random, at the same times for each proxy. A fault lasts the whole 30 s, so the figures
// include the time taken to notice it. Servers answer in 20 ms, and no proxy repeats a request that got a 500.
// In the deploy each gunicorn in turn fails /ready for 2 s, gets SIGTERM, starts again and takes 2 s to boot.
import { setTimeout as sleep } from 'node:timers/promises'
import { faultyServer } from 'stormless/testing'
import { Agent, request } from 'undici'
import { printTable } from './support/measure.js'
import { source, startStormless } from './support/processes.js'

const { runLoad } = await source('src/lab/load.ts')
const { seededRandom } = await source('src/lab/random.ts')
const { hasGunicorn, startGunicorn } = await source('test/support/gunicorn.ts')
const { hasHaproxy, startHaproxy } = await source('test/support/haproxy.ts')
const { hasNginx, startNginx } = await source('test/support/nginx.ts')

const dispatcher = new Agent()
const percent = (part, whole) => `${((100 * part) / whole).toFixed(1)}%`
const serverLines = (urls, write) => urls.map((url, index) => write(new URL(url).host, index)).join('\n')

const gateway = (urls, health) =>
  startStormless({ upstreams: { app: { servers: urls, health } }, routes: [{ path: '/', upstream: 'app' }] })

const nginx = (urls) =>
  startNginx(
    (port) => `upstream app { least_conn; ${serverLines(urls, (host) => `server ${host};`)} keepalive 64; }
      server {
        listen 127.0.0.1:${port};
        location / { proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; }
      }`,
  )

const haproxy = (options) => (urls, health) =>
  startHaproxy(
    (port) => `
global
  nbthread 1
  maxconn 4096
listen app
  bind 127.0.0.1:${port}
  mode http
  timeout client 60s
  timeout connect 2s
  timeout server 15s
  balance leastconn
  option redispatch 1
  ${health ? `option httpchk GET ${health.path}` : ''}
${serverLines(urls, (host, index) => `  server s${index} ${host} check inter 1s ${options}`)}
`,
  )

const ejectingAfter = (errors) => haproxy(`observe layer7 error-limit ${errors} on-error mark-down rise 10`)

/** Runs `measure` for each proxy that is installed, and gives a row for each. */
function compare(proxies, measure) {
  const isThere = (name) => (name.startsWith('nginx') ? hasNginx() : !name.startsWith('HAProxy') || hasHaproxy())
  const entries = Object.entries(proxies).filter(([name]) => isThere(name))
  return Promise.all(entries.map(async ([proxy, start]) => ({ proxy, ...(await measure(start)) })))
}

async function answerOf({ url }, options) {
  const { statusCode, body } = await request(url, { dispatcher, ...options })
  return { status: statusCode, text: await body.text() }
}

async function underFault(start, rate, faults) {
  const servers = await Promise.all(faults.map((fault) => faultyServer({ latencyMs: 20, record: 0, ...fault })))
  const proxy = await start(servers.map(({ url }) => url))
  const isServed = async () => (await answerOf(proxy)).status === 200
  const { calls, succeeded } = await runLoad({ rate, durationMs: 30_000, random: seededRandom(1) }, isServed)
  await Promise.all([proxy.stop(), ...servers.map((server) => server.close())])
  return { failed: percent(calls - succeeded, calls), share: percent(servers[0].received, calls) }
}

const PROXIES = {
  gateway,
  'nginx least_conn': nginx,
  'HAProxy, error-limit 3': ejectingAfter(3),
  'HAProxy, error-limit 1': ejectingAfter(1),
}

function failing(seed) {
  const random = seededRandom(seed)
  return { script: () => (random() < 0.3 ? 500 : undefined) }
}

async function errors() {
  const rows = await compare(PROXIES, async (start) => {
    const [busy, quiet, all] = await Promise.all([
      underFault(start, 200, [failing(2), {}, {}]),
      underFault(start, 20, [failing(2), {}, {}]),
      underFault(start, 50, [failing(2), failing(3), failing(4)]),
    ])
    return { 'one, 200 a second': busy.failed, 'one, 20 a second': quiet.failed, 'all three, 50 a second': all.failed }
  })
  printTable('Servers that answer 500 to 30% of requests: errors that clients see. Target for one of three: 0.7%', rows)
}

async function slow() {
  const rows = await compare(PROXIES, async (start) => {
    const [busy, quiet] = await Promise.all(
      [200, 20].map((rate) => underFault(start, rate, [{ latencyMs: 200 }, {}, {}])),
    )
    return { '200 a second': busy.share, '20 a second': quiet.share }
  })
  printTable('One server of three is 10 times slower: its share of requests. Targets: 3.5% and 7%', rows)
}

async function roll(servers) {
  for (const server of servers) {
    await sleep(1500)
    server.drain()
    await sleep(2000)
    await server.restart()
    await sleep(2000)
    server.release()
  }
}

async function deploy() {
  if (!hasGunicorn()) return
  const proxies = { gateway, 'nginx least_conn': nginx, 'HAProxy, httpchk': haproxy('fall 1 rise 1') }
  const rows = await compare(proxies, async (start) => {
    const servers = await Promise.all([0, 1, 2].map(() => startGunicorn('--workers', '2')))
    const proxy = await start(
      servers.map(({ url }) => url),
      { path: '/ready' },
    )
    const waits = []
    const send = async (index) => {
      const body = index % 2 ? `order ${index}` : undefined
      const sentAt = performance.now()
      const { status, text } = await answerOf(proxy, { method: body ? 'POST' : 'GET', body })
      waits.push(performance.now() - sentAt)
      return status === 200 && text === (body ?? '')
    }
    const [load] = await Promise.all([
      runLoad({ rate: 100, durationMs: 21_000, random: seededRandom(1) }, send),
      roll(servers),
    ])
    await Promise.all([proxy, ...servers].map((each) => each.stop()))
    return {
      requests: load.calls,
      lost: load.calls - load.succeeded,
      'waited over 500 ms': waits.filter((ms) => ms > 500).length,
      'longest, ms': Math.max(...waits).toFixed(0),
    }
  })
  printTable(
    'A rolling deploy of three gunicorn servers, 100 requests a second, half of them POSTs. Target: none lost or kept waiting',
    rows,
  )
}

const CASES = { errors, slow, deploy }
const asked = process.argv.slice(2)
for (const name of asked.length > 0 ? asked : Object.keys(CASES)) await CASES[name]()
await dispatcher.close()
