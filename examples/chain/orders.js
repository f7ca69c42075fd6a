// The second service, on Fastify. It calls stock.
import fastify from 'fastify'
import { createFetch, timeLeft } from 'stormless'
import { guard } from 'stormless/fastify'

const fetch = createFetch({ attempts: 3, backoff: { baseMs: 50 } })
const app = fastify()
app.addHook('onRequest', guard())

app.get('/checkout', async (request, reply) => {
  const orders = Math.floor(timeLeft())
  const stock = await fetch(process.env.STOCK_URL + request.url)
  if (!stock.ok) return reply.code(stock.status).send()
  return { orders, ...(await stock.json()) }
})

process.send(await app.listen({ port: 0, host: '127.0.0.1' }))
