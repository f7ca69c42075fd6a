// Hono. It calls the ledger with gRPC, directly or through the gateway.
import { readFileSync } from 'node:fs'
import { promisify } from 'node:util'
import * as grpc from '@grpc/grpc-js'
import { loadSync } from '@grpc/proto-loader'
import { serve } from '@hono/node-server'
import { Hono } from 'hono'
import Database from 'libsql'
import { retryInterceptor } from 'stormless/grpc'
import { guard, idempotency } from 'stormless/hono'
import { sqliteStore } from 'stormless/stores'
import { limit, watched } from '../probe.js'
import { LEDGER_PROTO, POLICY } from './shared.js'

const { CERT_FILE, GATEWAY_PORT, KEYS_FILE, LEDGER_PORT, STOCK_PORT } = process.env
const { Ledger } = grpc.loadPackageDefinition(loadSync(LEDGER_PROTO)).soak

const connect = (port, credentials, channel) =>
  new Ledger(`127.0.0.1:${port}`, credentials, {
    ...channel,
    'grpc.enable_http_proxy': 0,
    'grpc.initial_reconnect_backoff_ms': 100,
    'grpc.max_reconnect_backoff_ms': 500,
    interceptors: [retryInterceptor({ ...POLICY, service: Ledger.service })],
  })
const clients = {
  direct: connect(LEDGER_PORT, grpc.credentials.createInsecure()),
  gateway: connect(GATEWAY_PORT, grpc.credentials.createSsl(readFileSync(CERT_FILE)), {
    'grpc.ssl_target_name_override': 'localhost',
  }),
}

async function callLedger(c, method, limitMs, headers = {}) {
  const query = c.req.query()
  const client = clients[query.via]
  const answer = promisify(client[method]).call(client, query, grpc.Metadata.fromHttp2Headers(headers))
  const { order } = await watched(`gRPC ${query.via}`, c.req.url, limitMs, answer)
  return c.json({ reserved: order })
}

const app = new Hono()
app.use(guard())
app.get('/checkout', guard({ minMs: 20 }), (c) => callLedger(c, 'Count', limit(c.req.header('request-timeout-ms'))))

// Only one hop keeps each key, or the other would hide its faults.
const keys = idempotency({ store: sqliteStore(new Database(KEYS_FILE)), scope: 'single-tenant' })
const isKeptHere = (c) => c.req.query('keeper') === 'stock'
app.post(
  '/checkout',
  (c, next) => (isKeptHere(c) ? keys(c, next) : next()),
  (c) => {
    const key = c.req.header('idempotency-key')
    return callLedger(c, 'Reserve', limit(), key && !isKeptHere(c) ? { 'idempotency-key': key } : {})
  },
)

app.onError((error, c) => {
  if (!(error.code in grpc.status)) console.error(error)
  return c.text(error.message, error.code === grpc.status.DEADLINE_EXCEEDED ? 504 : 503)
})

serve({ fetch: app.fetch, port: Number(STOCK_PORT), hostname: '127.0.0.1' })
