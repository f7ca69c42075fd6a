// The first service, on Express. It calls orders.
import express from 'express'
import { createFetch, timeLeft } from 'stormless'
import { guard } from 'stormless/node'

// Reads inherit the caller's deadline. A write that has left is bound only by this one.
const fetch = createFetch({ deadlineMs: 2_000, attempts: 3, backoff: { baseMs: 50 } })
const app = express()
app.use(guard())

app.all('/checkout', async (req, res) => {
  const shop = timeLeft()
  const idempotencyKey = req.headers['idempotency-key']
  const orders = await fetch(process.env.ORDERS_URL + req.url, { method: req.method, idempotencyKey })
  if (!orders.ok) return res.sendStatus(orders.status)
  res.json({ shop, ...(await orders.json()) })
})

app.use((error, _req, res, _next) => res.sendStatus(error.statusCode ?? 500))

const port = Number(process.env.SHOP_PORT ?? 0)
const server = app.listen(port, '127.0.0.1', (error) => {
  if (error) throw error
  process.send(`http://127.0.0.1:${server.address().port}`)
})
