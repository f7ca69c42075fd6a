// Compares HTTP clients on loopback. The server has a process of its own, and each contender has three, since two
// processes of the same code can differ by 5%. They take turns in short rounds, so that drift in the machine hits all
// alike. Figures are medians over all of a contender's rounds.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { median } from './measure.js'

const PROCESSES = Number(process.env.PROCESSES ?? 3)
const WARM_UP_ROUNDS = 4
const ROUNDS = 7
const JSON_POST = {
  method: 'POST',
  headers: { 'content-type': 'application/json' },
  body: JSON.stringify('x'.repeat(1000)),
}

export const CASES = {
  'GET, 100 B': { requests: 800, path: '/100' },
  'POST, 1 kB of JSON': { requests: 480, path: '/100', init: JSON_POST },
  'GET, 1 MiB': { requests: 96, path: `/${1 << 20}` },
}

async function serve() {
  const bytes = Buffer.alloc(1 << 20, 'x')
  const server = createServer({ keepAliveTimeout: 60_000 }, (request, response) => {
    request.resume().on('end', () => response.end(bytes.subarray(0, Number(/\d+/.exec(request.url)))))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  process.send(`http://127.0.0.1:${server.address().port}`)
}

function contend(send) {
  process.on('message', async ({ origin, path, init, requests, lanes }) => {
    const before = process.cpuUsage()
    const startedAt = performance.now()
    const lane = async () => {
      for (let n = 0; n < requests / lanes; n++) await send(origin + path, init)
    }
    await Promise.all(Array.from({ length: lanes }, lane))
    const { user, system } = process.cpuUsage(before)
    process.send((lanes === 1 ? (performance.now() - startedAt) * 1000 : user + system) / requests)
  })
  process.send('ready')
}

/**
 * `create(name, origin)` gives a contender's `send(url, init)`, which reads the whole response. `report` is given
 * `measure(names, round)`, which gives microseconds a request by name: of waiting with one lane, or else of CPU.
 */
export async function compareClients(create, report) {
  if (process.send) {
    const [name, origin] = process.argv.slice(2)
    process.on('disconnect', () => process.exit())
    return name ? contend(await create(name, origin)) : serve()
  }
  const server = fork(process.argv[1])
  const [origin] = await once(server, 'message')
  const started = new Map()
  async function start(name) {
    const child = fork(process.argv[1], [name, origin]).on('exit', (code) => code && process.exit(code))
    await once(child, 'message')
    return child
  }

  await report(async (names, round) => {
    for (const name of names) {
      if (!started.has(name)) started.set(name, await Promise.all(Array(PROCESSES).fill(name).map(start)))
    }
    const costs = names.map(() => [])
    for (let turn = -WARM_UP_ROUNDS * PROCESSES; turn < ROUNDS * PROCESSES; turn++) {
      for (const [index, name] of names.entries()) {
        const child = started.get(name).at(turn % PROCESSES)
        child.send({ ...round, origin })
        const [cost] = await once(child, 'message')
        if (turn >= 0) costs[index].push(cost)
      }
    }
    return Object.fromEntries(names.map((name, index) => [name, median(costs[index])]))
  })
  for (const child of [server, ...started.values()].flat()) child.disconnect()
}
