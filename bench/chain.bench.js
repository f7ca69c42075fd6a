// What the guard does for a chain of services, on loopback sockets. Arguments pick tables: chains, slow, overload, burst.
//   chains    guarded node:http services, each calling the next with `attempts: 3`, over a leaf that fails
//   the rest  a dependency with 10 workers and 40 ms of work, which finishes abandoned requests; a 3 s deadline
// There the dependency, the client and the gateway each have a process. To save time the two peers run side by side, as
// do the stormless rows of the slowdown. ky has a 3 s timeout and its default retries. p-retry has its default retries,
// 1 s an attempt and 3 s in all. Goodput is the calls that succeeded on time during the fault, over what 10 workers could
// do in it. Recovery is how long after the fault the last call to be lost was made, watched for 3 s.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { createFetch, timeLeft } from 'stormless'
import { guard } from 'stormless/node'
import { faultyServer, seededRandom } from 'stormless/testing'
import { printTable } from './support/measure.js'
import { DEADLINE_MS, WORKERS } from './support/overload.js'
import { startStormless } from './support/processes.js'

const THREE = { attempts: 3, backoff: { baseMs: 5 } }
const OFF = { layer: 'every', budget: false, breaker: false }
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`

async function listen(handler) {
  const server = createServer(handler).listen(0, '127.0.0.1')
  await once(server, 'listening')
  return { server, url: `http://127.0.0.1:${server.address().port}` }
}

/** Runs `use` on a call that passes through `layers` retrying layers, the client being the first. */
async function withChain({ layers, leaf: leafOptions, edge, inner = {}, onHop }, use) {
  const leaf = await faultyServer(leafOptions)
  const services = []
  for (let layer = 1; layer < layers; layer++) {
    const [below, fetch] = [(services.at(-1) ?? leaf).url, createFetch({ ...THREE, ...inner })]
    const guarded = guard({ budget: inner.budget })
    const relay = async (res) => {
      await onHop?.()
      const response = await fetch(below)
      res.writeHead(response.status).end(await response.text())
    }
    services.push(await listen((req, res) => guarded(req, res, () => relay(res))))
  }
  const fetch = createFetch({ ...THREE, ...edge })
  const call = async () => {
    const response = await fetch((services.at(-1) ?? leaf).url)
    await response.text()
    return response.ok
  }
  const result = await use(call, leaf)
  for (const { server } of services) server.close().closeAllConnections()
  await leaf.close()
  return result
}

async function countSuccesses(call, waves, width) {
  let succeeded = 0
  for (let wave = 0; wave < waves; wave++) {
    succeeded += (await Promise.all(Array.from({ length: width }, call))).filter(Boolean).length
  }
  return succeeded
}

async function chains() {
  const dead = { script: () => 503 }
  const modes = { 'protections off': { edge: OFF, inner: OFF }, nearest: {}, here: { edge: { layer: 'here' } } }
  const rows = []
  for (const [mode, options] of Object.entries(modes)) {
    const row = { mode }
    for (const layers of [1, 2, 3, 4]) {
      const countCalls = (call, leaf) => call().then(() => leaf.received)
      row[`${layers} deep`] = await withChain({ ...options, layers, leaf: dead }, countCalls)
    }
    const leaf = { faults: [{ kind: 'error', rate: 0.05 }], random: seededRandom(1) }
    const succeeded = await withChain({ ...options, layers: 4, leaf }, (call) => countSuccesses(call, 100, 50))
    rows.push({ ...row, 'success, 4 deep, 5% failing': percent(succeeded / 5000, 2) })
  }
  printTable('Calls that reach a dead leaf for one request; success of 5,000 requests over a flaky one', rows)

  const hops = []
  for (const workMs of [100, 200]) {
    const seen = []
    let working
    const onHop = () => {
      seen.push(Math.floor(timeLeft()))
      working = new Promise((resolve) => setTimeout(resolve, workMs))
      return working
    }
    const reads = await withChain({ layers: 4, edge: { deadlineMs: 500 }, onHop }, async (call, leaf) => {
      await call().catch(() => working)
      await fetch(leaf.url)
      return leaf.received - 1
    })
    hops.push({ 'work a hop': `${workMs} ms`, 'ms left at each hop': seen.join(', '), 'reads at the leaf': reads })
  }
  printTable('A 500 ms deadline through three services', hops)

  const fleet = []
  for (const middleware of [undefined, guard()]) {
    const service = await faultyServer({ ...dead, middleware })
    await countSuccesses(async () => (await createFetch({ backoff: { baseMs: 5 } })(service.url)).text(), 10, 100)
    fleet.push({ service: middleware ? 'guarded' : 'unguarded', load: `${(service.received / 1000).toFixed(2)}×` })
    await service.close()
  }
  printTable('1,000 one-shot clients of a service that answers 503', fleet)
}

const OURS = { 'at the guard': 'stormless', 'at the client': 'limited', 'at the gateway': 'stormless' }
const PEERS = { ky: 'ky', 'p-retry': 'p-retry' }
const play = (...args) => fork(join(import.meta.dirname, 'support/overload.js'), args.map(String))

const startGateway = (servers) =>
  startStormless({
    upstreams: { dependency: { servers, concurrency: WORKERS } },
    routes: [{ path: '/', upstream: 'dependency', deadlineMs: DEADLINE_MS }],
  })

async function contend(scenario, [contender, clientName]) {
  const dependency = play('dependency', contender === 'at the guard')
  const [url] = await once(dependency, 'message')
  const gateway = contender === 'at the gateway' ? await startGateway(url) : undefined
  const client = play('client', clientName, scenario, gateway?.url ?? url)
  await once(client, 'message')
  if (scenario === 'slow') dependency.send('slow down')
  client.send('go')
  const [result] = await once(client, 'message')
  await gateway?.stop()
  dependency.kill()
  return { contender: contender in OURS ? `concurrency ${contender}` : contender, ...result }
}

async function inGroups(scenario, groups) {
  const results = []
  for (const group of groups) results.push(...(await Promise.all(group.map((each) => contend(scenario, each)))))
  return results
}

const oursAlone = Object.entries(OURS).map((each) => [each])
const tables = {
  chains,
  async slow() {
    const rows = (await inGroups('slow', [Object.entries(OURS), Object.entries(PEERS)])).map(
      ({ contender, goodput, recoveryMs }) => ({
        contender,
        goodput: percent(goodput),
        recovery: recoveryMs === null ? 'not seen' : `${Math.round(recoveryMs)} ms`,
      }),
    )
    printTable('80% load, 5× slower for 8 s', rows)
  },
  async overload() {
    const results = await inGroups('overload', [...oursAlone, Object.entries(PEERS)])
    const rows = results.map(({ contender, goodput }) => ({ contender, goodput: percent(goodput, 1) }))
    printTable('2× overload for 8 s', rows)
  },
  async burst() {
    const results = await inGroups('burst', oursAlone)
    const rows = results.map(({ contender, shed, lost, ms }) => ({
      contender,
      shed,
      lost,
      'all done': `${Math.round(ms)} ms`,
    }))
    printTable('A burst of 500 calls', rows)
  },
}

for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(tables)) await tables[name]()
