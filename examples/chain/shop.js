// The first service, on Express. It calls orders.
import express from 'express'
import { createFetch, timeLeft } from 'stormless'
import { guard } from 'stormless/node'

const fetch = createFetch({ attempts: 3, backoff: { baseMs: 50 } })
const app = express()
app.use(guard())

app.get('/checkout', async (req, res) => {
  const shop = Math.floor(timeLeft())
  const orders = await fetch(process.env.ORDERS_URL + req.url)
  if (!orders.ok) return res.sendStatus(orders.status)
  res.json({ shop, ...(await orders.json()) })
})

app.use((error, _req, res, _next) => res.sendStatus(error.statusCode ?? 500))

const server = app.listen(0, '127.0.0.1', () => process.send(`http://127.0.0.1:${server.address().port}`))
