// Starts gateway → shop → orders → stock, each in its own process, and shows what a few requests do to the last.
import { fork, spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { createFetch } from 'stormless'

const gateway = `http://127.0.0.1:${process.env.PORT ?? 8080}`
const children = []
process.on('exit', () => {
  for (const child of children) child.kill()
})
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit())

function keep(child) {
  children.push(child)
  return child.on('exit', (code) => process.exit(code ?? 1))
}

async function start(file, env) {
  const [url] = await once(keep(fork(join(import.meta.dirname, file), { env: { ...process.env, ...env } })), 'message')
  return url
}

const STOCK_URL = await start('stock.js')
const ORDERS_URL = await start('orders.js', { STOCK_URL })
const SHOP_URL = await start('shop.js', { ORDERS_URL })

// The same as: npx stormless gateway gateway.yaml
const cli = fileURLToPath(new URL('cli.js', import.meta.resolve('stormless')))
const options = { env: { ...process.env, SHOP_URL }, stdio: ['ignore', 'ignore', 'inherit'] }
keep(spawn(process.execPath, [cli, 'gateway', join(import.meta.dirname, 'gateway.yaml')], options))
const patient = { deadlineMs: 30_000, attempts: Infinity, budget: false, breaker: false, backoff: () => 100 }
await createFetch(patient)(`${gateway}/checkout`)

const stockCalls = async () => (await fetch(`${STOCK_URL}/calls`)).json()

async function show(title, path) {
  const before = await stockCalls()
  const response = await fetch(gateway + path)
  const body = await response.text()
  console.log(`\n${title}\n  curl -i '${gateway}${path}'`)
  console.log(`  status ${response.status}, calls to stock: ${(await stockCalls()) - before}`)
  if (response.ok) console.log(`  milliseconds left at each hop: ${body}`)
}

console.log('gateway → shop → orders → stock. Each of the first three may try 3 times.')
await show('All is well, and the deadline travels down.', '/checkout')
await show('Stock fails once, and orders hides it.', '/checkout?stock=flaky')
await show('Stock is down. Only orders retries; if every layer did, stock would get 27 calls.', '/checkout?stock=down')
await show('Stock is down, and this route makes the gateway the layer that retries.', '/here/checkout?stock=down')
await show("Stock hangs. Every hop stops at the gateway's 2 s deadline.", '/checkout?stock=slow')

if (process.argv.includes('--exit')) process.exit()
console.log('\nStill running, so you can try these yourself. Ctrl-C stops everything.')
