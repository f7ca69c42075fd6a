// The proxies, each a process of its own. `start` takes lists of servers, and serves list `i` under `/i/`.
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { hasHaproxy, startHaproxy } from '../../test/support/haproxy.ts'
import { startNginx } from '../../test/support/nginx.ts'
import { findProgram, launch, onFreePort, scratchFolder, terminate } from '../../test/support/programs.ts'
import { WORKERS } from './faults.js'

const CLI = fileURLToPath(new URL('../../dist/cli.js', import.meta.url))
const hostOf = (url) => new URL(url).host
const each = (items, write) => items.map(write).join('\n')

function startWithFile(name, text, start) {
  const file = join(scratchFolder('storm'), name)
  return onFreePort(async (port) => {
    writeFileSync(file, text(port))
    const child = await start(file, port)
    return { url: `http://127.0.0.1:${port}`, stop: () => terminate(child) }
  })
}

const ON_503 = 'proxy_next_upstream error timeout http_503;'

const nginx = (about, nextUpstream = '', serverOptions = '') => ({
  about,
  missing: !findProgram('nginx', ['/usr/sbin']),
  start: (upstreams, deadlineMs) =>
    startNginx(
      (port) => `
        ${each(upstreams, (urls, i) => `upstream u${i} { ${each(urls, (url) => `server ${hostOf(url)} ${serverOptions};`)} keepalive 64; }`)}
        server {
          listen 127.0.0.1:${port} backlog=4096;
          proxy_http_version 1.1;
          proxy_set_header Connection "";
          ${nextUpstream}
          ${deadlineMs ? `proxy_read_timeout ${deadlineMs}ms; proxy_next_upstream_timeout ${deadlineMs}ms;` : ''}
          ${each(upstreams, (_, i) => `location /${i}/ { proxy_pass http://u${i}; }`)}
        }`,
    ),
})

// A request that has queued for two thirds of its time is refused, since it could hardly be answered in time.
const haproxyFile = (port, upstreams, deadlineMs = 15_000) => `
global
  nbthread 1
  maxconn 4096
defaults
  mode http
  timeout client 60s
  timeout connect 2s
  timeout server ${deadlineMs}
  timeout queue ${Math.round((deadlineMs * 2) / 3)}
  retries 3
  retry-on all-retryable-errors
  option redispatch 1
  option abortonclose
frontend entry
  bind 127.0.0.1:${port}
${each(upstreams, (_, i) => `  use_backend u${i} if { path_beg /${i}/ }`)}
${each(upstreams, (urls, i) => `backend u${i}\n${each(urls, (url, n) => `  server s${n} ${hostOf(url)} maxconn ${WORKERS / 2}`)}`)}
`

const gateway = (about, upstreamOptions) => ({
  about,
  ours: true,
  start: (upstreams, deadlineMs) =>
    startWithFile(
      'gateway.json',
      (port) =>
        JSON.stringify({
          listen: `127.0.0.1:${port}`,
          upstreams: Object.fromEntries(upstreams.map((servers, i) => [`u${i}`, { servers, ...upstreamOptions }])),
          routes: upstreams.map((_, i) => ({ path: `/${i}/`, upstream: `u${i}`, deadlineMs })),
        }),
      (file) => launch(process.execPath, [CLI, 'gateway', file], /listening/i),
    ),
})

export const PROXIES = {
  nginx: nginx('its defaults, which pass a 503 on, and keep-alive'),
  'nginx+http_503': nginx(ON_503, ON_503),
  'nginx+max_fails=0': nginx('the same, and it never ejects a server', ON_503, 'max_fails=0'),
  haproxy: {
    about: `retry-on all-retryable-errors, redispatch, maxconn ${WORKERS / 2} a server, timeout queue 2 s`,
    missing: !hasHaproxy(),
    start: (upstreams, deadlineMs) => startHaproxy((port) => haproxyFile(port, upstreams, deadlineMs)),
  },
  gateway: gateway('its defaults', {}),
  'gateway+limit': gateway(`concurrency: ${WORKERS}`, { concurrency: WORKERS }),
}
