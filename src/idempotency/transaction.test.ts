import { Post } from '@nestjs/common'
import express from 'express'
import pg from 'pg'
import { beforeAll, beforeEach, describe, expect, test, vi } from 'vitest'
import { serve as listen } from '../../test/support/http.ts'
import { nestApp } from '../../test/support/nest.ts'
import { hasPgBouncer, hasPostgres, startPgBouncer, startPostgres } from '../../test/support/postgres.ts'
import { PATIENT } from '../../test/support/stores.ts'
import { EVENTUALLY, latch } from '../../test/support/waiting.ts'
import { idempotency } from '../frameworks/node/idempotency.ts'
import { Idempotent, StormlessModule } from '../nest.ts'
import { postgresStore, runOnce } from '../stores.ts'
import * as web from '../web.ts'

for (const bounced of [false, true]) {
  describe.skipIf(bounced ? !hasPgBouncer() : !hasPostgres())(bounced ? 'through PgBouncer' : 'on PostgreSQL', () => {
    let pool
    let store
    beforeAll(async () => {
      const postgres = await startPostgres()
      const bouncer = bounced ? await startPgBouncer(postgres) : undefined
      pool = new pg.Pool({ connectionString: (bouncer ?? postgres).url, max: 3 }).on('error', () => {})
      store = postgresStore(pool)
      await store.ready()
      await pool.query('CREATE TABLE charges (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)')
      return () => pool.end().then(bouncer?.stop).then(postgres.stop)
    })
    beforeEach(() => pool.query('DELETE FROM charges; DELETE FROM stormless_keys').then(() => {}))

    const once = (work, options?) =>
      runOnce({ store, scope: 's', key: 'k', transaction: true, ...PATIENT, ...options }, work)
    const charge = ({ transaction }) => transaction.query('INSERT INTO charges VALUES (1)').then(() => 'charged')
    const charges = async () => (await pool.query('SELECT FROM charges')).rowCount
    async function expectNothingKept() {
      expect(await charges()).toBe(0)
      await vi.waitFor(async () => expect(await once(charge)).toBe('charged'), EVENTUALLY)
      expect(await charges()).toBe(1)
    }

    test('the writes and the record commit together', async () => {
      await once(async (handle) => {
        await charge(handle)
        expect((await pool.query('SELECT FROM charges UNION ALL SELECT FROM stormless_keys')).rowCount).toBe(0)
        return 'first'
      })
      expect(await Promise.all([once(charge), once(charge), once(charge)])).toEqual(['first', 'first', 'first'])
      expect(await charges()).toBe(1)
    })

    test('50 duplicates are turned away without filling a pool of 3', async () => {
      const [started, finish] = [latch(), latch()]
      const first = once(
        (handle) =>
          charge(handle)
            .then(started.open)
            .then(() => finish),
        { leaseMs: 60_000 },
      )
      await started
      const duplicates = Array.from({ length: 50 }, (_, n) => once(charge, { transaction: n % 2 === 0, rerun: false }))
      const reasons = await Promise.all(duplicates.map((duplicate) => duplicate.catch((error) => error.reason)))
      expect(new Set(reasons)).toEqual(new Set(['running']))
      finish.open()
      await first
      expect(await charges()).toBe(1)
    })

    test('more work than connections, each also querying the pool, does not deadlock', async () => {
      const work = () => pool.query('SELECT 1 AS n').then(({ rows }) => rows[0].n)
      const results = await Promise.all(Array.from({ length: 9 }, (_, n) => once(work, { key: `${n}` })))
      expect(results).toEqual(Array(9).fill(1))
    })

    test.each([
      ['throws', () => Promise.reject(new Error('boom')), { message: 'boom' }],
      ['swallows an SQL error', (tx) => tx.query('SELECT 1/0').catch(() => {}), { reason: 'rolled-back' }],
      ['rolls back by itself', (tx) => tx.query('ROLLBACK'), { reason: 'rolled-back' }],
      ['breaks a deferred constraint', (tx) => tx.query('INSERT INTO charges VALUES (1)'), { reason: 'rolled-back' }],
      ['commits by itself', (tx) => tx.query('COMMIT'), { message: expect.stringMatching('Do not send COMMIT') }],
      [
        'loses its connection',
        (tx) => tx.query('SELECT pg_terminate_backend(pg_backend_pid())').catch(() => {}),
        { reason: 'in-doubt' },
      ],
    ])('work that %s is no success, and leaves nothing', async (_, then, error) => {
      await expect(once((handle) => charge(handle).then(() => then(handle.transaction)))).rejects.toMatchObject(error)
      await expectNothingKept()
    })

    test('work that never ends gives its connection back after maxRunMs', async () => {
      const started = latch()
      once((handle) => charge(handle).finally(started.open).then(latch), { leaseMs: 900, maxRunMs: 1 }).catch(
        started.open,
      )
      await started
      await expectNothingKept()
      await expect.poll(() => pool.totalCount - pool.idleCount, EVENTUALLY).toBe(0)
    })

    test('the database ends the transaction of a process that has gone silent', async () => {
      const silent = await store.transactions.begin()
      await silent.claim('id', { owner: 'o', value: '{}', leaseMs: 60_000 })
      const { rows } = await silent.client.query('SHOW idle_in_transaction_session_timeout')
      expect(Object.values(rows[0])).toEqual(['1min'])
      await silent.rollback()
      await expect(silent.client.query('SELECT')).rejects.toThrow('transaction has ended')
    })

    async function serve(handler, options?) {
      const keys = idempotency({ store, scope: 'single-tenant', transaction: true, ...PATIENT, ...options })
      const app = express().post('/', keys, (req, res) => charge(req.idempotency).then(() => handler(req, res)))
      const { url } = await listen(app)
      return (headers = { 'idempotency-key': 'k' }) => fetch(url, { method: 'POST', headers })
    }

    test('over HTTP, a success is committed before it is sent, and a key is required', async () => {
      const post = await serve((_req, res) => res.status(201).json('ok'))
      expect((await post({})).status).toBe(400)
      expect((await post()).status).toBe(201)
      expect(await charges()).toBe(1)
      expect((await post()).headers.get('idempotent-replayed')).toBe('true')
    })

    test.each([
      ['throws a 404', 404, () => Promise.reject(Object.assign(new Error('no such payee'), { status: 404 }))],
      [
        'swallows an SQL error',
        500,
        (req, res) => req.idempotency.transaction.query('SELECT 1/0').catch(() => res.location('/1').sendStatus(201)),
      ],
      ['streams past the cap', 500, (_req, res) => res.write('x'.repeat(200)) && res.write('y') && res.end()],
    ])('over HTTP, a handler that %s is answered %i and commits nothing', async (_, status, handler) => {
      const response = await (await serve(handler, { maxResponseBytes: 100 }))()
      expect([response.status, response.headers.get('location')]).toEqual([status, null])
      await expectNothingKept()
    })

    test.each(['web', 'Express', 'Fastify'])('as a web or Nest handler (%s), only a success commits', async (kind) => {
      const options = { store, scope: 'single-tenant', transaction: true, onError() {}, ...PATIENT }
      const endings = [
        () => Promise.reject(new Error('boom')),
        (tx) => tx.query("DO $$ BEGIN RAISE EXCEPTION USING ERRCODE = '40001'; END $$"),
        () => {},
      ]
      const handler = ({ idempotency }) => charge(idempotency).then(() => endings.shift()(idempotency.transaction))
      const init = { method: 'POST', headers: { 'idempotency-key': 'k' } }
      const route = web.guard()(
        web.idempotency(options)((request) => handler(request).then(() => new Response(null, { status: 201 }))),
      )
      let post = () => route(new Request('http://service/', init))
      if (kind !== 'web') {
        const imports = [StormlessModule.forRoot({ idempotency: options })]
        const app = await nestApp(kind, { imports, routes: [[Post(), Idempotent(), handler]] })
        const { url } = await listen(undefined, () => app.getHttpServer())
        post = () => fetch(url, init)
      }
      const seen = []
      for (let sent = 0; sent < 4; sent++) seen.push(`${(await post()).status} with ${await charges()}`)
      expect(seen).toEqual(['500 with 0', '409 with 0', '201 with 1', '201 with 1'])
    })
  })
}
