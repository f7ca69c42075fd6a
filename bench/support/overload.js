// The processes of chain.bench.js's overload table: the dependency, and a client that puts it under load.
import { subscribe } from 'node:diagnostics_channel'
import { setTimeout as sleep } from 'node:timers/promises'
import { createFetch } from 'stormless'
import { guard } from 'stormless/node'
import { faultyServer } from 'stormless/testing'
import { reply } from './measure.js'

export const WORKERS = 10
export const DEADLINE_MS = 3000
const WORK_MS = 40
const CAPACITY = (WORKERS * 1000) / WORK_MS
const SLOW = { kind: 'slow', latencyMs: 5 * WORK_MS, atMs: 1000, forMs: 8000 }
const OVERLOAD_MS = 8000
const INTERVAL_MS = 100

const clients = {
  stormless: () => createFetch({ deadlineMs: DEADLINE_MS }),
  limited: () => createFetch({ deadlineMs: DEADLINE_MS, concurrency: WORKERS }),
  async ky() {
    const { default: ky } = await import('ky')
    return (url) => ky(url, { timeout: DEADLINE_MS })
  },
  async 'p-retry'() {
    const { default: pRetry } = await import('p-retry')
    const attempt = (url) => fetch(url, { signal: AbortSignal.timeout(DEADLINE_MS / 3) })
    return (url) => pRetry(() => attempt(url), { signal: AbortSignal.timeout(DEADLINE_MS) })
  },
}

/** Makes calls on a schedule that ignores their answers. Gives when each was due and, if it succeeded, when it ended. */
async function load(call, rate, durationMs) {
  const start = performance.now()
  const calls = []
  for (let dueMs = 0; dueMs < durationMs; dueMs += 1000 / rate) {
    const earlyMs = start + dueMs - performance.now()
    if (earlyMs > 0) await sleep(earlyMs)
    calls.push(
      call().then((ok) => {
        const endMs = performance.now() - start
        return { dueMs, endMs: ok && endMs - dueMs <= DEADLINE_MS ? endMs : undefined }
      }),
    )
  }
  return Promise.all(calls)
}

const goodput = (calls, fromMs, forMs, latencyMs) =>
  calls.filter(({ endMs }) => endMs >= fromMs && endMs < fromMs + forMs).length / ((WORKERS * forMs) / latencyMs)

const scenarios = {
  async slow(call) {
    const healedMs = SLOW.atMs + SLOW.forMs
    const durationMs = healedMs + 3000
    const calls = await load(call, 0.8 * CAPACITY, durationMs)
    const lastLostMs = calls.findLast(({ endMs }) => endMs === undefined)?.dueMs ?? 0
    const recovered = lastLostMs < durationMs - INTERVAL_MS
    return {
      goodput: goodput(calls, SLOW.atMs, SLOW.forMs, SLOW.latencyMs),
      recoveryMs: recovered ? Math.max(0, lastLostMs - healedMs) : null,
    }
  },
  overload: async (call) => ({
    goodput: goodput(await load(call, 2 * CAPACITY, OVERLOAD_MS), 0, OVERLOAD_MS, WORK_MS),
  }),
  async burst(call) {
    const start = performance.now()
    const results = await Promise.all(Array.from({ length: 500 }, call))
    return { lost: results.filter((ok) => !ok).length, ms: performance.now() - start }
  },
}

const roles = {
  async dependency(guarded) {
    const middleware = guarded === 'true' ? guard({ concurrency: WORKERS }) : undefined
    const server = await faultyServer({ workers: WORKERS, latencyMs: WORK_MS, record: 0, middleware })
    process.on('message', () => server.play(SLOW))
    process.send(server.url)
  },
  async client(name, scenario, url) {
    const send = await clients[name]()
    let shed = 0
    const call = async () => {
      try {
        const response = await send(url)
        await response.text()
        return response.ok
      } catch {
        return false
      }
    }
    // Until the gateway, if there is one, is up.
    while (!(await call())) await sleep(50)
    await load(call, CAPACITY / 2, 400)
    subscribe('stormless', (event) => {
      if (event.type === 'call' && (event.attempts !== 1 || event.result !== 'success')) shed++
    })
    process.send('ready')
    process.once('message', async () => reply({ ...(await scenarios[scenario](call)), shed }))
  },
}

if (process.argv[1] === import.meta.filename) await roles[process.argv[2]](...process.argv.slice(3))
