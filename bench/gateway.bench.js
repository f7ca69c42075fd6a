// CPU time for each request that a proxy passes on. Name cases to run only those: node bench/gateway.bench.js small
//
// Method. wrk keeps 32 connections busy through one proxy at a time, to an nginx that answers from memory. Each proxy is
// one process with keep-alive on both sides and no access log; stormless runs as its command does, with every default
// protection on. The figure is the process's user and kernel time, all threads, divided by the requests answered: the
// median of seven rounds after a warm-up, with the proxies taking turns. Any failed request ends the run. The gateway
// sets two flags of V8's garbage collector, so two peers also run with those.
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { median, printTable } from './support/measure.js'
import {
  cpuMicroseconds,
  findProgram,
  scratchFolder,
  source,
  startNode,
  startStormless,
  wrk,
} from './support/processes.js'

const { HEAP_FLAGS } = await source('src/gateway/process/heap.ts')
const { hasNginx, startNginx } = await source('test/support/nginx.ts')
if (process.platform !== 'linux' || !findProgram('wrk') || !hasNginx()) {
  console.log('Skipped: this needs Linux, wrk and nginx (apt install wrk nginx).')
  process.exit(0)
}

const ROUNDS = 7
const MIB = 1 << 20
const PEER = fileURLToPath(new URL('support/proxy-peer.js', import.meta.url))
const CASES = {
  small: { title: 'Small body, 1 route', routes: 1, path: 'small' },
  routes: { title: 'Small body, 1,000 routes', routes: 1000, path: 'small' },
  download: { title: '1 MiB response', routes: 1, path: 'large' },
  upload: { title: '1 MiB request', routes: 1, path: 'small', post: true },
}

const folder = scratchFolder('bench')
const [large, postScript] = ['large', 'post.lua'].map((name) => join(folder, name))
writeFileSync(large, Buffer.alloc(MIB))
writeFileSync(postScript, `wrk.method = "POST"; wrk.body = string.rep("x", ${MIB})`)
const NGINX = 'keepalive_requests 100000000; client_max_body_size 0; client_body_buffer_size 2m;'
// `return` would answer before an upload has been read, and `mirror` makes nginx read it first.
const upstream = await startNginx(
  (port) => `${NGINX} server {
    listen 127.0.0.1:${port};
    location ~ /large$ { root ${folder}; try_files /large =404; sendfile on; }
    location / { if ($request_method = GET) { return 200 '{"id":1,"state":"paid"}'; } mirror /void; try_files /none @ok; }
    location = /void { return 204; }
    location @ok { return 200 '{"id":1,"state":"paid"}'; }
  }`,
)

const prefixes = (routes) => Array.from({ length: routes }, (_, index) => `/r${index}/`)
const peer =
  (name, ...flags) =>
  (routes) =>
    startNode((port) => [...flags, PEER, name, port, upstream.url, routes].map(String))
const CONTENDERS = {
  stormless: (routes) =>
    startStormless({
      upstreams: { app: { servers: [upstream.url] } },
      routes: prefixes(routes).map((path) => ({ path, upstream: 'app' })),
    }),
  ...Object.fromEntries(['fast-proxy', '@fastify/http-proxy', 'http-proxy-3'].map((name) => [name, peer(name)])),
  'fast-proxy, our V8 flags': peer('fast-proxy', ...HEAP_FLAGS),
  'http-proxy-3, our V8 flags': peer('http-proxy-3', ...HEAP_FLAGS),
  nginx: (routes) =>
    startNginx(
      (port) => `${NGINX}
        upstream app { server 127.0.0.1:${upstream.port}; keepalive 64; keepalive_requests 100000000; }
        server {
          listen 127.0.0.1:${port};
          proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffers 16 64k; proxy_max_temp_file_size 0;
          ${prefixes(routes).reduce((text, path) => `${text} location ${path} { proxy_pass http://app; }`, '')}
        }`,
    ),
}

async function measure({ url, pid }, { routes, path, post }, seconds) {
  const before = cpuMicroseconds(pid)
  const answered = await wrk(`${url}/r${routes - 1}/${path}`, seconds, ...(post ? ['-s', postScript] : []))
  return (cpuMicroseconds(pid) - before) / answered
}

const asked = process.argv.slice(2)
try {
  for (const name of asked.length > 0 ? asked : Object.keys(CASES)) {
    const setting = CASES[name]
    const starts = Object.entries(CONTENDERS).map(async ([name, start]) => ({ name, ...(await start(setting.routes)) }))
    const proxies = await Promise.all(starts)
    const samples = proxies.map(() => [])
    for (const proxy of proxies) if (proxy.name !== 'nginx') await measure(proxy, setting, 2)
    for (let round = 0; round < ROUNDS; round++) {
      for (const [index, proxy] of proxies.entries()) samples[index].push(await measure(proxy, setting, 1))
    }
    await Promise.all(proxies.map((proxy) => proxy.stop()))
    const costs = samples.map(median)
    const rows = proxies.map(({ name }, index) => ({
      proxy: name,
      'CPU µs a request': costs[index].toFixed(1),
      'stormless ÷ this': (costs[0] / costs[index]).toFixed(2),
    }))
    printTable(setting.title, rows)
  }
} finally {
  await upstream.stop()
}
