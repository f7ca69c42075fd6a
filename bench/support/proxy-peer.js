// One of the other Node proxies: node proxy-peer.js NAME PORT UPSTREAM ROUTES. Each keeps its upstream connections alive.
import { once } from 'node:events'
import { Agent, createServer } from 'node:http'

const [name, port, upstream, routes] = process.argv.slice(2)
const prefixes = Array.from({ length: Number(routes) }, (_, index) => `/r${index}/`)

/** For those with no router of their own, the cheapest there is: one look-up of the first segment. */
function serve(proxy) {
  const known = new Set(prefixes)
  const server = createServer((request, response) => {
    if (known.has(request.url.slice(0, request.url.indexOf('/', 1) + 1))) proxy(request, response)
    else response.writeHead(404).end()
  })
  return once(server.listen(Number(port), '127.0.0.1'), 'listening')
}

const PEERS = {
  async 'http-proxy-3'() {
    const { createProxyServer } = await import('http-proxy-3')
    const proxy = createProxyServer({ target: new URL(upstream), agent: new Agent({ keepAlive: true }) })
    proxy.on('error', (_error, _request, response) => response.destroy())
    await serve((request, response) => proxy.web(request, response))
  },
  async '@fastify/http-proxy'() {
    const [{ fastify }, plugin] = await Promise.all([import('fastify'), import('@fastify/http-proxy')])
    const app = fastify()
    for (const prefix of prefixes) app.register(plugin.default, { upstream, prefix, rewritePrefix: prefix })
    await app.listen({ host: '127.0.0.1', port: Number(port) })
  },
  async 'fast-proxy'() {
    const { default: fastProxy } = await import('fast-proxy')
    // undici is the faster of its two clients.
    const { proxy } = fastProxy({ base: upstream, undici: {} })
    await serve((request, response) => proxy(request, response, request.url))
  },
}

await PEERS[name]()
console.log('listening')
