// The time from starting a proxy to its first answer, and its memory once idle, beside a bare proxy on undici. Needs Linux.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { createServer, get } from 'node:http'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { median, printTable } from './support/measure.js'
import { CLI, freePort, megabytes, scratchFolder, terminate } from './support/processes.js'

const ROUNDS = Number(process.env.ROUNDS ?? 7)
const IDLE_MS = 300
const LIMIT_MS = 30_000

const upstream = createServer((_, response) => response.end('ok')).listen(0, '127.0.0.1')
await once(upstream, 'listening')
const origin = `http://127.0.0.1:${upstream.address().port}`

const folder = scratchFolder('startup')
function gateway(name, text, ...flags) {
  writeFileSync(join(folder, name), text)
  return (port) => [CLI, 'gateway', join(folder, name), '--listen', port, ...flags]
}
const YAML = `upstreams:\n  app: { servers: ["${origin}"] }\nroutes:\n  - { path: /, upstream: app }\n`
const CONTENDERS = {
  'bare proxy on undici': (port) => [join(import.meta.dirname, 'support/bare-proxy.js'), port, origin],
  stormless: gateway('one.yaml', YAML),
  'with an nginx file': gateway('site.conf', `server { listen 8080; location / { proxy_pass ${origin}; } }`),
  'with --admin': gateway('one.yaml', YAML, '--admin', '0'),
  'with 2 workers': gateway('two.yaml', `workers: 2\n${YAML}`),
}

const isAnswered = (port) =>
  new Promise((resolve) => {
    const request = get({ host: '127.0.0.1', port, agent: false }, (response) => {
      response.resume().on('end', () => resolve(response.statusCode === 200))
    })
    request.on('error', () => resolve(false))
  })

async function measure(argumentsFor) {
  const port = await freePort()
  const startedAt = performance.now()
  const child = spawn(process.execPath, argumentsFor(String(port)), { stdio: 'ignore' })
  try {
    while (!(await isAnswered(port))) {
      if (performance.now() > startedAt + LIMIT_MS) throw new Error(`No answer from ${child.spawnargs.join(' ')}`)
      await sleep(3)
    }
    const ms = performance.now() - startedAt
    await sleep(IDLE_MS)
    const workers = readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, 'utf8').match(/\d+/g) ?? []
    const [first, ...others] = [child.pid, ...workers].map((pid) => megabytes(pid, 'VmRSS'))
    return { ms, each: others.length > 0 ? Math.max(...others) : first, all: others.reduce((a, b) => a + b, first) }
  } finally {
    await terminate(child, 'SIGTERM')
  }
}

const results = Object.keys(CONTENDERS).map(() => [])
for (let round = 0; round < ROUNDS; round++) {
  for (const [index, start] of Object.values(CONTENDERS).entries()) results[index].push(await measure(start))
}
upstream.close()

const figure = (index, key) => median(results[index].map((result) => result[key]))
const beside = (index, key) => `${figure(index, key).toFixed(0)} (${(figure(index, key) / figure(0, key)).toFixed(2)}×)`
printTable(
  `Medians of ${ROUNDS} starts. Targets: at most 1.5× to the first answer, and 1.1× the memory for each process`,
  Object.keys(CONTENDERS).map((name, index) => ({
    '': name,
    'first answer, ms': beside(index, 'ms'),
    'MB for each serving process': beside(index, 'each'),
    'MB in all': figure(index, 'all').toFixed(0),
  })),
)
