// The last service, on Hono. `?stock=` makes it flaky, down or slow.
import { setTimeout as sleep } from 'node:timers/promises'
import { serve } from '@hono/node-server'
import { Hono } from 'hono'
import { timeLeft } from 'stormless'
import { guard, requestSignal } from 'stormless/hono'

const app = new Hono()
let calls = 0
app.use(guard({ concurrency: 10 }))

app.get('/checkout', guard({ minMs: 20 }), async (c) => {
  calls++
  const state = c.req.query('stock')
  if (state === 'down' || (state === 'flaky' && !c.req.header('request-attempt'))) return c.text('Unavailable', 503)
  // Stands for a database call. The signal ends it when nobody is waiting any more.
  if (state === 'slow') await sleep(60_000, undefined, { signal: requestSignal() })
  return c.json({ stock: Math.floor(timeLeft()) })
})

app.get('/calls', (c) => c.json(calls))
app.onError((error, c) => c.text(error.message, 500))

serve({ fetch: app.fetch, port: 0, hostname: '127.0.0.1' }, ({ port }) => process.send(`http://127.0.0.1:${port}`))
