// The last service, on Hono. `?stock=` makes it flaky, down or slow.
import { setTimeout as sleep } from 'node:timers/promises'
import { serve } from '@hono/node-server'
import { Hono } from 'hono'
import Database from 'libsql'
import { timeLeft } from 'stormless'
import { guard, idempotency, requestSignal } from 'stormless/hono'
import { sqliteStore } from 'stormless/stores'

const app = new Hono()
let calls = 0
app.use(guard({ concurrency: 10 }))

app.get('/checkout', guard({ minMs: 20 }), async (c) => {
  calls++
  const state = c.req.query('stock')
  if (state === 'down' || (state === 'flaky' && !c.req.header('request-attempt'))) return c.text('Unavailable', 503)
  // Stands for a database call. The signal ends it when nobody is waiting any more.
  if (state === 'slow') await sleep(60_000, undefined, { signal: requestSignal() })
  return c.json({ stock: timeLeft() })
})

// A write. With an Idempotency-Key it runs once, however often it is sent. Without one, no layer sends it twice.
const store = sqliteStore(new Database(process.env.KEYS_FILE ?? ':memory:'))
app.post('/checkout', idempotency({ store, scope: 'single-tenant' }), async (c) => {
  calls++
  const { order, stock: state } = c.req.query()
  console.log(`Reserved stock for order ${Number(order)}`)
  await sleep(state === 'slow' ? 3_000 : 10)
  return state === 'down' ? c.text('Unavailable', 503) : c.json({ reserved: order })
})

app.get('/calls', (c) => c.json(calls))
app.onError((error, c) => c.text(error.message, 500))

const port = Number(process.env.STOCK_PORT ?? 0)
serve({ fetch: app.fetch, port, hostname: '127.0.0.1' }, ({ port }) => process.send(`http://127.0.0.1:${port}`))
