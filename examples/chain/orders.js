// The second service, on Fastify. It calls stock.
import fastify from 'fastify'
import { createFetch, timeLeft } from 'stormless'
import { guard } from 'stormless/fastify'

// Reads inherit the caller's deadline. A write that has left is bound only by this one.
const fetch = createFetch({ deadlineMs: 2_000, attempts: 3, backoff: { baseMs: 50 } })
const app = fastify()
app.addHook('onRequest', guard())

app.all('/checkout', async (request, reply) => {
  const orders = timeLeft()
  const idempotencyKey = request.headers['idempotency-key']
  const stock = await fetch(process.env.STOCK_URL + request.url, { method: request.method, idempotencyKey })
  if (!stock.ok) return reply.code(stock.status).send()
  return { orders, ...(await stock.json()) }
})

const port = Number(process.env.ORDERS_PORT ?? 0)
process.send(await app.listen({ port, host: '127.0.0.1' }))
