// What a fetch wrapper adds on loopback to a request whose body is read: the time that a lone request takes, and the
// client's CPU time for each of 16 at once. The server has a process of its own, and each contender has three, since
// two processes of the same code can differ by 5%. They take turns in short rounds, so that drift in the machine hits
// all alike. Figures are medians over all of a contender's rounds.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { median, printTable } from './support/measure.js'

const PROCESSES = 3
const WARM_UP_ROUNDS = 4
const ROUNDS = 7
const JSON_POST = {
  method: 'POST',
  headers: { 'content-type': 'application/json' },
  body: JSON.stringify('x'.repeat(1000)),
}
const CASES = {
  'GET, 100 B': { requests: 800, path: '/100' },
  'POST, 1 kB of JSON': { requests: 480, path: '/100', init: JSON_POST },
  'GET, 1 MiB': { requests: 96, path: `/${1 << 20}` },
}
const LANES = { 'Microseconds of CPU a request, 16 at a time': 16, 'Microseconds that a lone request takes': 1 }

const contenders = {
  'bare fetch': async () => fetch,
  createFetch: async () => (await import('stormless')).createFetch(),
  'createFetch, deadlineMs': async () => (await import('stormless')).createFetch({ deadlineMs: 2000 }),
  'fetch + AbortSignal.timeout': async () => (url, init) => fetch(url, { ...init, signal: AbortSignal.timeout(2000) }),
  // The least that any wrapper must do to cut a request and to tell the server its deadline.
  'fetch + an idle signal and a header': async () => (url, init) =>
    fetch(url, {
      ...init,
      signal: new AbortController().signal,
      headers: { ...init?.headers, 'request-timeout-ms': '2000' },
    }),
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
  process.on('message', async ({ origin, path, init, requests, lanes }) => {
    const before = process.cpuUsage()
    const startedAt = performance.now()
    const lane = async () => {
      for (let n = 0; n < requests / lanes; n++) await (await send(origin + path, init)).arrayBuffer()
    }
    await Promise.all(Array.from({ length: lanes }, lane))
    const { user, system } = process.cpuUsage(before)
    process.send((lanes === 1 ? (performance.now() - startedAt) * 1000 : user + system) / requests)
  })
  process.send('ready')
}

async function start(role) {
  const child = fork(import.meta.filename, [role])
  const [greeting] = await once(child, 'message')
  return { role, child, greeting }
}

async function compare(clients, round) {
  const costs = Object.fromEntries(clients.map(({ role }) => [role, []]))
  for (let n = -WARM_UP_ROUNDS; n < ROUNDS; n++) {
    for (const { role, child } of clients) {
      child.send(round)
      const [cost] = await once(child, 'message')
      if (n >= 0) costs[role].push(cost)
    }
  }
  return costs
}

if (process.send) {
  process.on('disconnect', () => process.exit())
  await (process.argv[2] === 'server' ? serve() : contend(process.argv[2]))
} else {
  const server = await start('server')
  const names = Object.keys(contenders)
  const clients = await Promise.all(Array(PROCESSES).fill(names).flat().map(start))
  for (const [title, lanes] of Object.entries(LANES)) {
    const rows = names.map((contender) => ({ contender }))
    for (const [column, round] of Object.entries(CASES)) {
      const costs = await compare(clients, { ...round, lanes, origin: server.greeting })
      for (const row of rows) {
        const cost = median(costs[row.contender])
        row[column] = `${cost.toFixed(0)} (${(cost / median(costs['bare fetch'])).toFixed(2)}×)`
      }
    }
    printTable(title, rows)
  }
  for (const { child } of [server, ...clients]) child.disconnect()
}
