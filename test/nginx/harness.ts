// Puts one site behind real nginx, behind the gateway, and behind the gateway running the YAML printed from it.
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer, type IncomingMessage, request } from 'node:http'
import { request as secureRequest } from 'node:https'
import { connect } from 'node:net'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { expect } from 'vitest'
import { inspectConfig, loadConfig } from '../../src/config/load.ts'
import { toYaml } from '../../src/config/to-yaml.ts'
import { startGateway } from '../../src/gateway/gateway.ts'
import { startNginx } from '../support/nginx.ts'
import { onFreePort, scratchFolder } from '../support/programs.ts'

export interface Probe {
  path: string
  method?: string
  headers?: Record<string, string | string[]>
  body?: string
  /** Makes it an HTTPS request with this SNI name. */
  servername?: string
  /** The loopback address that it is sent from. */
  localAddress?: string
}

// Every exception here is a row of docs/reference/nginx.md.
const PER_CONNECTION = ['connection', 'keep-alive', 'transfer-encoding', 'content-length']
const UNCOMPARED_UPSTREAM = [...PER_CONNECTION, 'request-timeout-ms', 'request-attempt']
const UNCOMPARED_CLIENT = [...PER_CONNECTION, 'date', 'server', 'proxy-status', 'x-should-retry', 'retry-later']

const YEAR_MS = 365 * 86_400_000

function headersOf(message: IncomingMessage, leftOut: string[]) {
  const kept = Object.entries(message.headersDistinct).filter(([name]) => !leftOut.includes(name))
  return Object.fromEntries(kept.map(([name, values]) => [name, values.join(name === 'set-cookie' ? '\n' : ', ')]))
}

/**
 * Answers with what it received, as JSON. The request header `x-reply` may hold, by the upstream's name or `*`, a status
 * and headers to answer with, `reset` or `hang`.
 */
export async function startUpstream(name: string) {
  const server = createServer(
    { keepAliveTimeout: 0, requestTimeout: 0, headersTimeout: 0, maxHeaderSize: 65_536 },
    async (incoming, response) => {
      const body = await text(incoming).catch(() => 'cut short')
      const replies = JSON.parse(incoming.headers['x-reply'] ?? '{}')
      const reply = replies[name] ?? replies['*'] ?? {}
      if (reply === 'reset') return incoming.socket.destroy()
      if (reply === 'hang') return
      const { method, url } = incoming
      response.writeHead(reply.status ?? 200, { 'content-type': 'text/plain', 'x-upstream': name, ...reply.headers })
      response.end(
        JSON.stringify({ method, url, headers: headersOf(incoming, UNCOMPARED_UPSTREAM), bytes: body.length }),
      )
    },
  )
  server.on('upgrade', (_, socket) => {
    socket.on('error', () => {})
    socket.end('HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n')
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  // The near end of an open connection holds a port that refuses others, and that no other test is given.
  const held = connect({ host: '127.0.0.1', port: server.address().port, localAddress: '127.0.0.1' })
  await once(held, 'connect')
  return {
    address: `127.0.0.1:${server.address().port}`,
    closedAddress: `127.0.0.1:${held.localPort}`,
    stop() {
      held.destroy()
      server.close().closeAllConnections()
    },
  }
}

/** What the client and the upstream saw, with the proxy's own port taken out. */
export function observe(port: number, { body, headers, ...probe }: Probe): Promise<Record<string, unknown>> {
  const options = { host: '127.0.0.1', port, agent: false, headers: { host: 'any.test', ...headers }, ...probe }
  const portless = (seen) => JSON.parse(JSON.stringify(seen).replace(new RegExp(`\\b${port}\\b`, 'g'), 'PORT'))
  return new Promise((resolve) => {
    const outgoing = probe.servername ? secureRequest({ ...options, rejectUnauthorized: false }) : request(options)
    outgoing.on('error', () => resolve({ status: 'closed' }))
    outgoing.on('upgrade', (_, socket) => resolve({ status: 101, closed: socket.destroy().destroyed }))
    outgoing.on('response', async (response) => {
      const certificate = response.socket.getPeerCertificate?.().subject.CN
      const { statusCode: status } = response
      const headers = headersOf(response, UNCOMPARED_CLIENT)
      const body = await text(response).catch(() => 'cut short')
      // Each proxy reads the clock for itself.
      const expiresIn = Date.parse(headers.expires) - Date.now()
      if (Math.abs(expiresIn) < 2 * YEAR_MS) headers.expires = `in ${Math.round(expiresIn / 60_000)} minutes`
      const proxied = 'x-upstream' in headers
      // Each proxy words its own error and redirect pages.
      const ownPage =
        !proxied && status >= 300 && /^(text\/html|application\/problem|$)/.test(headers['content-type'] ?? '')
      if (ownPage) delete headers['content-type']
      resolve(
        portless({ status, certificate, headers, body: ownPage ? '' : proxied && body ? JSON.parse(body) : body }),
      )
    })
    outgoing.end(body)
  })
}

export async function startProxies(site: (port: number) => string) {
  const folder = scratchFolder('differential')
  const write = (name: string, content: string) => {
    writeFileSync(join(folder, name), content)
    return join(folder, name)
  }
  const run = (file: (port: number) => string) =>
    onFreePort(async (port) => {
      const running = await startGateway(loadConfig(file(port)))
      return { port, stop: () => running.close(0) }
    })
  const [nginx, gateway, yaml] = await Promise.all([
    startNginx(site),
    run((port) => write('site.conf', site(port))),
    run((port) => write('site.yaml', toYaml(inspectConfig(write('source.conf', site(port))).input))),
  ])
  return {
    ports: { nginx: nginx.port, gateway: gateway.port, yaml: yaml.port },
    async observe(probe: Probe) {
      const [fromNginx, fromGateway, fromYaml] = await Promise.all(
        [nginx, gateway, yaml].map(({ port }) => observe(port, probe)),
      )
      return { nginx: fromNginx, gateway: fromGateway, yaml: fromYaml }
    },
    async stop() {
      await Promise.all([nginx.stop(), gateway.stop(), yaml.stop()])
    },
  }
}

export const reply = (replies) => ({ 'x-reply': JSON.stringify(replies) })

export async function expectSame(proxies, probe: Probe) {
  const { nginx, gateway, yaml } = await proxies.observe(probe)
  expect(gateway).toEqual(nginx)
  expect(yaml).toEqual(nginx)
  return nginx
}
