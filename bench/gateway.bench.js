// CPU time for what a proxy passes on. Give patterns to run only the rows that match: node bench/gateway.bench.js HTTP/2
//
// Method. Each proxy is one process with 1,000 routes, a plain and a TLS port (TLS 1.3, RSA 2048), keep-alive on both
// sides and no access log; stormless runs as its command does, with every default protection on. Small and 1 MiB
// answers come from an nginx, and the rest from a Node server that writes 16 KiB at a time. The figure is the proxy's
// user and kernel time, all threads, for a fixed amount of work: the median of three rounds after a warm-up, with the
// proxies taking turns. Any request that fails or comes short ends the run.
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { median, printTable } from './support/measure.js'
import {
  CLI,
  cpuMicroseconds,
  findProgram,
  freePort,
  megabytes,
  scratchFolder,
  source,
  startNode,
} from './support/processes.js'
import { h2load, newConnections, nodeClient, webSockets } from './support/proxy-clients.js'

const { hasNginx, startNginx } = await source('test/support/nginx.ts')
const { writeCertificate } = await source('test/support/certificate.ts')
if (process.platform !== 'linux' || !findProgram('h2load') || !hasNginx()) {
  console.log('Skipped: this needs Linux, h2load and nginx (apt install nghttp2-client nginx).')
  process.exit(0)
}

const ROUNDS = 3
const [MB, MIB] = [1e6, 1 << 20]
const folder = scratchFolder('bench')
const tls = writeCertificate(folder, 'bench.test')
const support = (name) => fileURLToPath(new URL(`support/${name}`, import.meta.url))

function write(name, content) {
  writeFileSync(join(folder, name), content)
  return join(folder, name)
}
const [small, large] = [write('small', 'x'.repeat(100)), write('large', Buffer.alloc(MIB))]

const SMALL = { path: '/files/small', bytes: 100, count: 6400 }
const LARGE = { path: '/files/large', bytes: MIB, count: 320 }
const streamed = (framing, bytes, count) => ({ path: `/streams/${framing}/${bytes}`, bytes, count })
const http1 = (connections, ...flags) => h2load(connections, '--h1', ...flags)
const slowReaders = nodeClient(8, { pauseMs: 2 })
/** A title, whose first word chooses the port; what is asked for; and the client. */
const ROWS = [
  ['HTTP GET, 100 B', SMALL, http1(32)],
  ['HTTP POST, 100 B', SMALL, http1(32, '-d', small)],
  ['HTTP POST, 100 B in chunks', { ...SMALL, count: 3200 }, nodeClient(32, { upload: 100 })],
  ['HTTP GET, 1 MiB', LARGE, http1(32)],
  ['HTTP POST, 1 MiB', streamed('fixed', 100, 192), http1(32, '-d', large)],
  ['HTTP GET, 2 MB in chunks', streamed('chunked', 2 * MB, 96), http1(8)],
  ['HTTP GET, 500 MB', streamed('fixed', 500 * MB, 1), http1(1)],
  ['HTTP POST, 500 MB in chunks', streamed('fixed', 100, 1), nodeClient(1, { upload: 500 * MB })],
  [
    'HTTP POST, 50 MB in chunks, buffered',
    { path: '/buffered/fixed/100', bytes: 100, count: 2 },
    nodeClient(1, { upload: 50 * MB }),
  ],
  ['HTTPS GET, 100 B', SMALL, http1(32)],
  ['HTTPS POST, 100 B', SMALL, http1(32, '-d', small)],
  ['HTTPS GET, 100 B, new connection', { ...SMALL, count: 200 }, newConnections],
  ['HTTPS GET, 1 MiB', { ...LARGE, count: 192 }, http1(32)],
  ['HTTPS GET, 2 MB in chunks', streamed('chunked', 2 * MB, 64), http1(8)],
  ['HTTPS GET, 500 MB in chunks', streamed('chunked', 500 * MB, 1), http1(1)],
  ['HTTPS GET, 10 MB in chunks, slow readers', streamed('chunked', 10 * MB, 8), slowReaders],
  ['HTTPS WebSocket, 100 B echoed', { path: '/sockets/echo', bytes: 100, count: 4800 }, webSockets(32)],
  ['HTTP/2 GET, 100 B', SMALL, h2load(8, '-m4')],
  ['HTTP/2 POST, 100 B', { ...SMALL, count: 3200 }, h2load(8, '-m4', '-d', small)],
  ['HTTP/2 POST, 1 MiB', streamed('fixed', 100, 96), h2load(8, '-d', large)],
  ['HTTP/2 GET, 2 MB in chunks', streamed('chunked', 2 * MB, 64), h2load(8)],
]

const NGINX = 'keepalive_requests 100000000; client_max_body_size 0; client_body_buffer_size 1m;'
// `return` would answer before an upload has been read, and `mirror` makes nginx read it first.
const files = await startNginx(
  (port) => `${NGINX} server {
    listen 127.0.0.1:${port};
    location ~ /large$ { root ${folder}; try_files /large =404; sendfile on; }
    location / { if ($request_method = GET) { return 200 ${'x'.repeat(100)}; } mirror /void; try_files /none @ok; }
    location = /void { return 204; }
    location @ok { return 200 ${'x'.repeat(100)}; }
  }`,
)
const streams = await startNode((port) => [support('streaming-upstream.js'), String(port)])
const upstreams = { files, streams }
const routes = [
  ...Array.from({ length: 996 }, (_, index) => ({ path: `/r${index}/`, upstream: 'files' })),
  { path: '/files/', upstream: 'files' },
  { path: '/streams/', upstream: 'streams' },
  { path: '/sockets/', upstream: 'streams' },
  { path: '/buffered/', upstream: 'streams', bufferRequests: true },
]
const each = (make) => Object.entries(upstreams).map(([name, { url }]) => make(name, url))

const peer = (name) => (https) =>
  startNode((http) => {
    const targets = Object.fromEntries(routes.map(({ path, upstream }) => [path, upstreams[upstream].url]))
    const settings = { name, ports: { http, https }, tls, routes: targets }
    return [support('proxy-peer.js'), write(`${name}.json`, JSON.stringify(settings))]
  })

const location = ({ path, upstream, bufferRequests }) => `location ${path} {
  proxy_pass http://${upstream}; proxy_request_buffering ${bufferRequests ? 'on' : 'off'};
  ${path === '/sockets/' ? 'proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;' : ''} }`

const CONTENDERS = {
  stormless: (https) =>
    startNode((http) => {
      const servers = Object.fromEntries(each((name, url) => [name, { servers: url }]))
      const config = { listen: [http, { address: https, tls }], upstreams: servers, routes }
      return [CLI, 'gateway', write('gateway.json', JSON.stringify(config))]
    }),
  nginx: (https) =>
    startNginx(
      (http) => `${NGINX}
        ${each((name, url) => `upstream ${name} { server ${new URL(url).host}; keepalive 64; keepalive_requests 100000000; }`).join('')}
        server {
          listen 127.0.0.1:${http}; listen 127.0.0.1:${https} ssl http2;
          ssl_certificate ${tls.cert}; ssl_certificate_key ${tls.key}; ssl_protocols TLSv1.3;
          proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffers 16 64k; proxy_max_temp_file_size 0;
          ${routes.map(location).join('')}
        }`,
    ),
  'http-proxy-3': peer('http-proxy-3'),
  'fast-proxy': peer('fast-proxy'),
}
/** Neither Node peer can buffer. fast-proxy, the faster on small bodies, runs only where that can be compared. */
const takesPart = (name, title) =>
  name === 'fast-proxy' ? /GET, 100 B$/.test(title) : name !== 'http-proxy-3' || !title.includes('buffered')

async function measure({ urls, pid }, [title, { path, count, bytes }, client]) {
  const before = cpuMicroseconds(pid)
  await client((title.startsWith('HTTP ') ? urls.http : urls.https) + path, count, bytes)
  return (cpuMicroseconds(pid) - before) / count
}

const proxies = []
try {
  for (const [name, start] of Object.entries(CONTENDERS)) {
    const https = await freePort()
    const proxy = await start(https)
    proxies.push({ name, ...proxy, urls: { http: proxy.url, https: `https://127.0.0.1:${https}` } })
  }
  const asked = new RegExp(process.argv.slice(2).join('|'))
  const table = []
  const warm = new Set()
  for (const row of ROWS.filter(([title]) => asked.test(title))) {
    const entrants = proxies.filter(({ name }) => takesPart(name, row[0]))
    const samples = Object.fromEntries(entrants.map(({ name }) => [name, []]))
    // The compiler takes some 30,000 requests to settle on each protocol.
    const [protocol] = row[0].split(' ')
    const warmUps = row[1].count > 1000 && !warm.has(protocol) && warm.add(protocol) ? 4 : 1
    for (let round = 0; round < warmUps + ROUNDS; round++)
      for (const proxy of entrants) samples[proxy.name].push(await measure(proxy, row))
    const cost = (name) => samples[name] && median(samples[name].slice(warmUps))
    const ratio = (name) => (cost(name) ? (cost('stormless') / cost(name)).toFixed(2) : '')
    const figure = (name) => (cost(name) ? Number(cost(name).toPrecision(3)).toLocaleString('en') : '')
    const costs = Object.fromEntries(proxies.map(({ name }) => [name, figure(name)]))
    console.error(`${row[0]}: ${ratio('nginx')} × nginx`)
    table.push({ '': row[0], ...costs, '÷ nginx': ratio('nginx'), '÷ http-proxy-3': ratio('http-proxy-3') })
  }
  printTable('CPU µs for each request or message. Targets: at most 3 × nginx, and 0.6 × http-proxy-3', table)
  console.log(
    `Peak memory, MB: ${proxies.map(({ name, pid }) => `${name} ${megabytes(pid, 'VmHWM').toFixed(0)}`).join(', ')}`,
  )
} finally {
  await Promise.all([files, streams, ...proxies].map((server) => server.stop()))
}
