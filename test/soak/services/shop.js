// Express, over TLS. It calls orders with axios.
import { readFileSync } from 'node:fs'
import { createServer } from 'node:https'
import axios from 'axios'
import express from 'express'
import { retryAdapter } from 'stormless/axios'
import { guard } from 'stormless/node'
import { POLICY } from './shared.js'

const { CERT_FILE, KEY_FILE, ORDERS_URL, SHOP_PORT } = process.env
const orders = axios.create({ adapter: retryAdapter(POLICY), baseURL: ORDERS_URL, proxy: false })
const app = express()
app.use(guard())

app.all('/checkout', async ({ url, method, headers }, res) => {
  const { data } = await orders.request({ url, method, data: {}, idempotencyKey: headers['idempotency-key'] })
  res.json(data)
})

app.use((error, _req, res, _next) => {
  if (!axios.isAxiosError(error)) console.error(error)
  res.sendStatus(error.response?.status ?? error.cause?.statusCode ?? 500)
})

createServer({ cert: readFileSync(CERT_FILE), key: readFileSync(KEY_FILE) }, app).listen(SHOP_PORT, '127.0.0.1')
