// Starts a contender of the idempotency benchmarks with a new store of its own, and sends it keyed requests.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { Pool } from 'undici'
import { source } from './processes.js'

const { startPostgres } = await source('test/support/postgres.ts')
const { startRelay } = await source('test/support/relay.ts')
const { durableBackends } = await source('test/support/stores.ts')

export const [sqlite, unsyncedPostgres, redis] = durableBackends
export const postgres = { ...unsyncedPostgres, start: () => startPostgres({ fsync: true }) }
export const nothing = { available: true, start: () => ({ url: '', stop() {} }) }

const body = JSON.stringify({ amount: 500, currency: 'eur', customer: 'cus_1234567890', description: 'One order' })

/** `dist` is a build of stormless other than this one. `options` go to the middleware. */
export async function startContender(name, backend, { dist, delayMs, options } = {}) {
  const store = await backend.start()
  const relay = delayMs && (await startRelay(store.port, { delayMs }))
  const url = relay ? store.url.replace(store.port, relay.port) : store.url
  const server = fork(join(import.meta.dirname, 'keys-server.js'), [JSON.stringify({ name, url, dist, options })], {
    execArgv: ['--expose-gc'],
  })
  server.on('exit', (status) => status && process.exit(status))
  const [port] = await once(server, 'message')
  const pool = new Pool(`http://127.0.0.1:${port}`)

  /** Resolves to the status. */
  async function post(key) {
    const headers = { 'content-type': 'application/json', 'idempotency-key': key }
    const response = await pool.request({ method: 'POST', path: '/charges', headers, body })
    const text = await response.body.text()
    if (response.statusCode === 201 && text !== body) throw new Error(`Got ${text}`)
    return response.statusCode
  }

  /** Sends the keys that `nextKey` gives until it has none, and returns how many. */
  async function send(nextKey, inFlight) {
    let answered = 0
    async function client() {
      for (let key = nextKey(); key; key = nextKey()) {
        const status = await post(key)
        if (status !== 201) throw new Error(`Got ${status}`)
        answered++
      }
    }
    await Promise.all(Array.from({ length: inFlight }, client))
    return answered
  }

  return {
    relay,
    post,
    send,
    /** Requests a second, and their number, with `inFlight` at a time for `ms`. */
    async run(nextKey, inFlight, ms) {
      const startedAt = performance.now()
      const answered = await send(() => performance.now() < startedAt + ms && nextKey(), inFlight)
      return { answered, rate: (answered * 1000) / (performance.now() - startedAt) }
    },
    /** The service answers each message with the microseconds of CPU that it has used. */
    async tell(message) {
      server.send(message)
      return (await once(server, 'message'))[0]
    },
    async stop() {
      await pool.destroy()
      server.kill()
      await once(server, 'exit')
      if (relay) relay.stop()
      await store.stop()
    },
  }
}
