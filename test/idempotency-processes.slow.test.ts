// Keys across real processes, on every store that outlives one.
import { randomUUID } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { createFetch } from '../src/index.ts'
import { openStore } from '../src/stores/open.ts'
import { listUnknown, resolveUnknown, runOnce } from '../src/stores.ts'
import { readLedger, startChargeService } from './support/charges.ts'
import { scratchFolder } from './support/programs.ts'
import { durableBackends, PATIENT } from './support/stores.ts'
import { EVENTUALLY, latch } from './support/waiting.ts'

const patientFetch = createFetch({ deadlineMs: 40_000, breaker: false })
const post = (service, key, { send = patientFetch, path = '/pay', headers = {} } = {}) =>
  send(service.url + path, { method: 'POST', headers: { 'idempotency-key': key, ...headers } })

for (const { name, available, start } of durableBackends) {
  describe.skipIf(!available)(name, () => {
    let backend
    let store
    let ledger
    let pair
    const startService = (settings?) => startChargeService({ store: backend.url, ledger, ...PATIENT, ...settings })
    const runs = (key) => readLedger(ledger).filter((charge) => charge.key === key)

    beforeAll(async () => {
      backend = await start()
      const folder = scratchFolder('ledger')
      ledger = join(folder, 'ledger')
      writeFileSync(ledger, '')
      const opened = await openStore(backend.url)
      store = opened.store
      pair = await Promise.all([startService(), startService()])
      return async () => {
        await Promise.all([opened.close(), ...pair.map((service) => service.kill())])
        await backend.stop()
      }
    })

    test('50 duplicates at once over two processes run once, and all get the result', async () => {
      const key = randomUUID()
      const responses = await Promise.all(Array.from({ length: 50 }, (_, n) => post(pair[n % 2], key)))
      expect(runs(key)).toHaveLength(1)
      expect(new Set(await Promise.all(responses.map((each) => each.text())))).toEqual(new Set([runs(key)[0].id]))
      expect(await (await post(pair[0], `"${key}"`)).text()).toBe(runs(key)[0].id)
      expect((await post(pair[1], key, { path: '/refund' })).status).toBe(422)
    })

    test('SIGKILL after the side effect: unknown, not run again, and an operator can settle it', async () => {
      const key = randomUUID()
      const doomed = await startService({ leaseMs: 200 })
      await expect(post(doomed, key, { send: fetch, headers: { 'x-crash': '1' } })).rejects.toThrow()
      expect((await (await post(pair[0], key)).json()).type).toMatch('outcome-unknown')
      const [outcome] = await listUnknown(store)
      expect(outcome.key).toBe(key)
      await resolveUnknown(store, outcome.id, { status: 201, body: runs(key)[0].id })
      expect(await (await post(pair[1], key)).text()).toBe(runs(key)[0].id)
      expect(runs(key)).toHaveLength(1)
    })

    test('work that outlives its lease runs once for each scope, and a retry gets its result', async () => {
      const finish = latch()
      const work = vi.fn(() => finish)
      const options = { store, scope: 'ann', key: randomUUID(), rerun: false, leaseMs: 150, ...PATIENT }
      const first = runOnce(options, work)
      await sleep(450)
      await vi.waitFor(async () => {
        expect(work).toHaveBeenCalled()
        await expect(runOnce(options, work)).rejects.toMatchObject({ reason: 'running' })
      }, EVENTUALLY)
      expect(await runOnce({ ...options, scope: 'bob' }, () => "bob's")).toBe("bob's")
      finish.open("ann's")
      expect([await first, await runOnce(options, work)]).toEqual(["ann's", "ann's"])
      expect(work).toHaveBeenCalledTimes(1)
    })

    if (name !== 'PostgreSQL') return
    test('SIGKILL inside a transaction leaves nothing, and the retry charges once', async () => {
      const pool = new pg.Pool({ connectionString: backend.url })
      await pool.query('CREATE TABLE charges (key text, id text)')
      const [doomed, other] = await Promise.all([1, 2].map(() => startService({ transaction: true })))
      onTestFinished(() => pool.end().then(other.kill))
      await expect(post(doomed, 'tx', { send: fetch, headers: { 'x-crash': '1' } })).rejects.toThrow()
      const id = await (await post(other, 'tx')).text()
      expect((await pool.query('SELECT * FROM charges')).rows).toEqual([{ key: 'tx', id }])
    })
  })
}
