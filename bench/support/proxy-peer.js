// One of the other Node proxies: node proxy-peer.js SETTINGS.json. Each keeps its upstream connections alive.
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { Agent, createServer } from 'node:http'
import { createSecureServer } from 'node:http2'

const { name, ports, tls, routes } = JSON.parse(readFileSync(process.argv[2], 'utf8'))

/** Each gives the handlers for one upstream. */
const PEERS = {
  async 'http-proxy-3'(upstream) {
    const { createProxyServer } = await import('http-proxy-3')
    const proxy = createProxyServer({ target: new URL(upstream), agent: new Agent({ keepAlive: true }) })
    proxy.on('error', (_error, _request, response) => response.destroy())
    return { request: (...args) => proxy.web(...args), upgrade: (...args) => proxy.ws(...args) }
  },
  async 'fast-proxy'(upstream) {
    const { default: fastProxy } = await import('fast-proxy')
    // undici is the faster of its two clients.
    const { proxy } = fastProxy({ base: upstream, undici: {} })
    return { request: (request, response) => proxy(request, response, request.url) }
  },
}

const handlers = {}
for (const upstream of new Set(Object.values(routes))) handlers[upstream] = await PEERS[name](upstream)
// They have no router of their own, so they get the cheapest there is: one look-up of the first segment.
const handlersOf = ({ url }) => handlers[routes[url.slice(0, url.indexOf('/', 1) + 1)]]

const pems = { cert: readFileSync(tls.cert), key: readFileSync(tls.key) }
const servers = { http: createServer(), https: createSecureServer({ ...pems, allowHTTP1: true }) }
for (const [scheme, server] of Object.entries(servers)) {
  server.on('request', (request, response) => handlersOf(request).request(request, response))
  server.on('upgrade', (request, socket, head) => handlersOf(request).upgrade(request, socket, head))
  await once(server.listen(ports[scheme], '127.0.0.1'), 'listening')
}
console.log('listening')
