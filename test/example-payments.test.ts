// Runs the built package, as the example's reader would.
import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'
import { hasPostgres, startPostgres } from './support/postgres.ts'
import { launch, onFreePort, terminate } from './support/programs.ts'

const file = (name) => join(import.meta.dirname, '../examples/payments', name)

test.skipIf(!hasPostgres())(
  'the payments example charges once for ten requests, and nothing for a refusal',
  async () => {
    const postgres = await startPostgres()
    onTestFinished(postgres.stop)
    const env = await onFreePort(async (port) => {
      const env = { ...process.env, PORT: `${port}`, DATABASE_URL: postgres.url }
      const server = await launch(process.execPath, [file('server.js')], /Payments at/, { env })
      onTestFinished(() => terminate(server))
      return env
    })
    const { stdout } = await promisify(execFile)(process.execPath, [file('client.js')], { env })
    expect(stdout.match(/^201 replayed/gm)).toHaveLength(9)
    expect(stdout).toMatch('The buyer paid 500 cents.')

    const headers = { authorization: 'Bearer buyer', 'content-type': 'application/json', 'idempotency-key': 'refused' }
    const send = (path, init?) => fetch(`http://127.0.0.1:${env.PORT}${path}`, { headers, ...init })
    const pay = async (payment) => (await send('/payments', { method: 'POST', body: JSON.stringify(payment) })).status
    expect([await pay({ payee: 'nobody', cents: 1 }), await pay({ payee: 'shop', cents: 1e6 })]).toEqual([404, 402])
    expect(await (await send('/balance')).json()).toEqual({ name: 'buyer', cents: 99_500 })
  },
)
