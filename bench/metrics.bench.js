// What the gateway's logs, metrics and spans add to the CPU time of a request.
//
// Method. A wrk for each gateway keeps 32 connections busy, to an nginx that answers a small body from memory: the case
// in which counting weighs most. A machine's speed drifts by more than the difference sought, so the gateways take
// turns of 50 ms, each running while the others are suspended. The figure is a process's user and kernel time divided
// by the requests answered, after a warm-up: the median of several fresh starts. A gateway with an admin port is scraped
// once a round, and must have counted every request. Logs go to a file. A second gateway with nothing on shows the noise.
import { spawn } from 'node:child_process'
import { openSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { median, printTable } from './support/measure.js'
import {
  CLI,
  cpuMicroseconds,
  findProgram,
  freePort,
  scratchFolder,
  source,
  terminate,
  wrk,
} from './support/processes.js'

const { hasNginx, startNginx } = await source('test/support/nginx.ts')
if (process.platform !== 'linux' || !findProgram('wrk') || !hasNginx()) {
  console.log('Skipped: this needs Linux, wrk and nginx (apt install wrk nginx).')
  process.exit(0)
}

// One start differs from the next by about 3%, which is close to the figure sought.
const STARTS = Number(process.env.STARTS ?? 9)
const WARM_UP_SECONDS = [3, 3, 4]
const ROUND_SECONDS = 8
const TURN_MS = 50
const SETTINGS = {
  'nothing on': { log: { level: 'silent' } },
  'nothing on, again': { log: { level: 'silent' } },
  'log summaries (the default)': {},
  'log summaries and metrics': { admin: true },
  'those and the access log': { admin: true, log: { access: true } },
  'log summaries, and spans for every request': { spans: true },
}

const folder = scratchFolder('bench')
const upstream = await startNginx(
  (port) => `keepalive_requests 100000000; server { listen 127.0.0.1:${port}; return 200 '{"id":1,"state":"paid"}'; }`,
)
const children = []
const read = (port, path) => fetch(`http://127.0.0.1:${port}${path}`).then((response) => response.text())

async function start([name, { admin, log, spans }]) {
  const [listen, adminPort] = [await freePort(), admin && (await freePort())]
  const file = join(folder, `${listen}.json`)
  const routing = { upstreams: { app: { servers: [upstream.url] } }, routes: [{ path: '/', upstream: 'app' }] }
  writeFileSync(file, JSON.stringify({ listen, admin: adminPort, log, ...routing }))
  const stdio = ['ignore', openSync(`${file}.log`, 'w'), 'inherit']
  // The upstream stands in for a collector too.
  const env = { ...process.env, ...(spans && { OTEL_EXPORTER_OTLP_ENDPOINT: upstream.url }) }
  const child = spawn(process.execPath, [CLI, 'gateway', file], { stdio, env })
  children.push(child)
  // A silent gateway does not say when it is ready.
  while (!(await read(adminPort ?? listen, '/').catch(() => false))) {
    if (child.exitCode !== null) throw new Error(`${name} did not start`)
    await delay(50)
  }
  return { name, listen, adminPort, child, answered: 0 }
}

async function load(gateway, seconds) {
  const answered = await wrk(`http://127.0.0.1:${gateway.listen}/`, seconds)
  gateway.answered += answered
  return answered
}

async function scrape({ name, adminPort, answered }) {
  const counted = Number(/^stormless_calls_total.*success"\} (\d+)/m.exec(await read(adminPort, '/metrics'))[1])
  if (counted < answered) throw new Error(`${name} counted ${counted} of ${answered} requests`)
}

/** CPU time for each request, by gateway. */
async function round(gateways, seconds) {
  const before = gateways.map(({ child }) => cpuMicroseconds(child.pid))
  let turn = 0
  const turns = setInterval(() => {
    turn = (turn + 1) % gateways.length
    for (const [index, { child }] of gateways.entries()) child.kill(index === turn ? 'SIGCONT' : 'SIGSTOP')
  }, TURN_MS)
  const answered = await Promise.all(gateways.map((gateway) => load(gateway, seconds))).finally(() =>
    clearInterval(turns),
  )
  for (const { child } of gateways) child.kill('SIGCONT')
  await Promise.all(gateways.filter(({ adminPort }) => adminPort).map(scrape))
  const cost = ({ name, child }, index) => [name, (cpuMicroseconds(child.pid) - before[index]) / answered[index]]
  return Object.fromEntries(gateways.map(cost))
}

const stopAll = () => Promise.all(children.splice(0).map((child) => terminate(child)))
const rounds = []
try {
  while (rounds.length < STARTS) {
    const gateways = []
    for (const setting of Object.entries(SETTINGS)) gateways.push(await start(setting))
    // The first scrape, and the first connections to close, make V8 compile much of node:http again.
    for (const seconds of WARM_UP_SECONDS) await round(gateways, seconds)
    rounds.push(await round(gateways, ROUND_SECONDS))
    await stopAll()
  }
} finally {
  await Promise.all([stopAll(), upstream.stop()])
}

const percent = (name, base) => `${((median(rounds.map((costs) => costs[name] / costs[base])) - 1) * 100).toFixed(1)}%`
const rows = Object.keys(SETTINGS).map((name) => ({
  gateway: name,
  'CPU µs a request': median(rounds.map((costs) => costs[name])).toFixed(1),
  'over nothing on': percent(name, 'nothing on'),
  'over the default': percent(name, 'log summaries (the default)'),
  'each start': rounds.map((costs) => costs[name].toFixed(1)).join(' '),
}))
printTable('Small body, 1 route. Target: metrics add under 5%', rows)
