// Pays for one order ten times at once, as an impatient buyer on a bad connection might.
import { createFetch } from 'stormless'

const fetch = createFetch()
const origin = `http://127.0.0.1:${process.env.PORT ?? 3000}`
const headers = { authorization: 'Bearer buyer', 'content-type': 'application/json' }
const balance = async () => (await (await fetch(`${origin}/balance`, { headers })).json()).cents

async function pay(order) {
  const body = JSON.stringify({ payee: 'shop', cents: 500 })
  const response = await fetch(`${origin}/payments`, { method: 'POST', headers, body, idempotencyKey: order })
  const replayed = response.headers.has('idempotent-replayed') ? 'replayed' : 'ran'
  console.log(response.status, replayed, await response.text())
}

const before = await balance()
const order = `order-${crypto.randomUUID()}`
await Promise.all(Array.from({ length: 10 }, () => pay(order)))
console.log(`The buyer paid ${before - (await balance())} cents.`)
