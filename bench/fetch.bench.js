// What a fetch wrapper adds on loopback, as the client's CPU time for a request whose body is read.
// The server and each contender have a process of their own. Each contender sends 16 requests at a time, and the
// contenders take turns in short rounds so that drift in the machine hits all alike. Figures are medians over rounds.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { median, printTable } from './support/measure.js'

const WARM_UP_ROUNDS = 4
const ROUNDS = 11
const CASES = {
  'GET, 100 B': { requests: 1200, path: '/100' },
  'POST, 1 kB of JSON': {
    requests: 800,
    path: '/100',
    init: { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify('x'.repeat(1000)) },
  },
  'GET, 1 MiB': { requests: 64, path: `/${1 << 20}` },
}

const contenders = {
  'bare fetch': async () => fetch,
  createFetch: async () => (await import('stormless')).createFetch(),
  'createFetch, deadlineMs': async () => (await import('stormless')).createFetch({ deadlineMs: 2000 }),
  'fetch + AbortSignal.timeout': async () => (url, init) => fetch(url, { ...init, signal: AbortSignal.timeout(2000) }),
  ky: async () => (await import('ky')).default,
}

async function serve() {
  const bytes = Buffer.alloc(1 << 20, 'x')
  const server = createServer({ keepAliveTimeout: 60_000 }, (request, response) => {
    request.resume().on('end', () => response.end(bytes.subarray(0, Number(request.url.slice(1)))))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  process.send(`http://127.0.0.1:${server.address().port}`)
}

async function contend(name) {
  const send = await contenders[name]()
  process.on('message', async ({ origin, path, init, requests }) => {
    const before = process.cpuUsage()
    const lane = async () => {
      for (let n = 0; n < requests / 16; n++) await (await send(origin + path, init)).arrayBuffer()
    }
    await Promise.all(Array.from({ length: 16 }, lane))
    const { user, system } = process.cpuUsage(before)
    process.send((user + system) / requests)
  })
  process.send('ready')
}

async function start(role) {
  const child = fork(import.meta.filename, [role])
  const [greeting] = await once(child, 'message')
  return { role, child, greeting }
}

if (process.send) {
  process.on('disconnect', () => process.exit())
  await (process.argv[2] === 'server' ? serve() : contend(process.argv[2]))
} else {
  const server = await start('server')
  const clients = await Promise.all(Object.keys(contenders).map(start))
  const rows = clients.map(({ role }) => ({ contender: role }))
  for (const [title, round] of Object.entries(CASES)) {
    const samples = clients.map(() => [])
    for (let n = 0; n < WARM_UP_ROUNDS + ROUNDS; n++) {
      for (const [index, { child }] of clients.entries()) {
        child.send({ ...round, origin: server.greeting })
        samples[index].push((await once(child, 'message'))[0])
      }
    }
    const costs = samples.map((each) => median(each.slice(WARM_UP_ROUNDS)))
    costs.forEach((cost, index) => {
      rows[index][title] = `${cost.toFixed(0)} (${(cost / costs[0]).toFixed(2)}×)`
    })
  }
  for (const { child } of [server, ...clients]) child.disconnect()
  printTable('Microseconds of CPU a request', rows)
}
