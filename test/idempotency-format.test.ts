// The fixtures are dumps of stores that format 1 wrote, with times moved far from today. Never regenerate them: a
// release that cannot find or read these records would run its users' finished requests again.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import express from 'express'
import Database from 'libsql'
import pg from 'pg'
import { expect, onTestFinished, test } from 'vitest'
import { parseConfig } from '../src/config/load.ts'
import { startGateway } from '../src/gateway/gateway.ts'
import { idempotency } from '../src/node.ts'
import { openStore } from '../src/stores/open.ts'
import { listUnknown, memoryStore, runOnce } from '../src/stores.ts'
import { serve } from './support/http.ts'
import { durableBackends, PATIENT } from './support/stores.ts'

const fixture = (name) => readFileSync(join(import.meta.dirname, 'fixtures/keys-format-1', name), 'utf8')

const restore = {
  SQLite: ({ url }) => new Database(url.slice('sqlite:'.length)).exec(fixture('sqlite.sql')),
  async PostgreSQL({ url }) {
    const pool = new pg.Pool({ connectionString: url })
    await pool.query(fixture('postgres.sql')).finally(() => pool.end())
  },
  async Redis(redis) {
    for (const command of JSON.parse(fixture('redis.json'))) await redis.command(...command)
  },
}

const never = () => expect.unreachable('The work ran again')
const post = (origin, name) =>
  fetch(`${origin}/${name}?q=1`, {
    method: 'POST',
    headers: { 'idempotency-key': name, authorization: 'token', 'content-type': 'application/json' },
    body: '{"b":1,"a":"é"}',
  })

for (const { name, available, start } of durableBackends) {
  test.skipIf(!available)(`records of format 1 open in ${name}`, async () => {
    const backend = await start()
    onTestFinished(backend.stop)
    await restore[name](backend)
    const { store, close } = await openStore(backend.url)
    onTestFinished(close)

    const keys = idempotency({ store, scope: () => 'ann', ...PATIENT })
    const { url } = await serve(express().use('/parsed', express.json()).use(keys, never))
    const atGateway = { store: backend.url, caller: ['authorization'], storeTimeoutMs: PATIENT.storeTimeoutMs }
    const routes = [{ path: '/', upstream: 'only', idempotency: atGateway }]
    const gateway = await startGateway(parseConfig({ listen: 0, upstreams: { only: { servers: [url] } }, routes }))
    onTestFinished(() => gateway.close(0))

    for (const response of [await post(url, 'raw'), await post(url, 'parsed'), await post(gateway.url, 'gateway')]) {
      const body = [...new Uint8Array(await response.arrayBuffer())]
      expect([response.status, response.headers.get('link'), body]).toEqual([201, 'a, b', [0, 255, 10]])
    }
    expect(await (await post(url, 'large')).json()).toMatchObject({ status: 410, originalStatus: 200 })
    expect((await (await post(url, 'hung')).json()).type).toMatch('outcome-unknown')
    expect(await listUnknown(store)).toMatchObject([{ key: 'hung', request: 'POST /hung' }])

    const job = { store, scope: 'jobs', rerun: false, input: { a: 2, b: 1 }, ...PATIENT }
    await expect(runOnce({ ...job, key: 'error' }, never)).rejects.toThrow('ran before and threw: boom')
    const { derived } = await runOnce({ ...job, key: 'value' }, never)
    const derivedToday = await runOnce({ ...job, key: 'value', store: memoryStore() }, (key) => key.deriveKey('bank'))
    expect(derivedToday).toBe(derived)
  })
}

test('a record of a later format is refused, not run again', async () => {
  const store = { ...memoryStore(), claim: async () => ({ state: 'finished', owner: 'o', value: '{"format":2}' }) }
  await expect(runOnce({ store, scope: 's', key: 'k', rerun: true, ...PATIENT }, never)).rejects.toThrow('has format 2')
})
