import { formatAddress, parseAddress } from '../address.ts'
import { fail } from '../error.ts'
import { MAX_LISTENERS } from '../route-schema.ts'
import type { ListenerInput } from '../schema.ts'
import type { Address, KeyPair } from '../types.ts'
import type { Block } from './block.ts'
import type { Translation } from './context.ts'
import type { Directive } from './parse.ts'
import { pemFile } from './upstreams.ts'

/** One address, and the servers that listen on it. */
export interface Socket extends Address {
  name: string
  directive: Directive
  servers: Set<Block>
  /** Takes the requests whose host no server names. */
  fallback: Block
  flags: Set<string>
}

const FLAGS = ['default_server', 'ssl', 'http2']
const SOCKET_TUNING = /^(bind|deferred|reuseport|ipv6only=on|(backlog|fastopen|rcvbuf|sndbuf|so_keepalive)=.+)$/

const RENEWAL =
  "Certbot's nginx plugin cannot renew certificates without nginx; renew with --webroot and a location for " +
  '/.well-known/acme-challenge/, and have --deploy-hook send the gateway SIGHUP'

export function socketsOf(servers: Block[], { notes, blockers }: Translation): Socket[] {
  const sockets = new Map<string, Socket>()
  for (const server of servers) {
    const listens = server.own('listen')
    blockers.each(listens.length > 0 ? listens : [{ ...server.directive, args: ['80'] }], (directive) => {
      const address = listenAddress(directive)
      const name = formatAddress(address)
      const socket = sockets.get(name) ?? {
        ...address,
        name,
        directive,
        servers: new Set(),
        fallback: server,
        flags: new Set(),
      }
      if (!sockets.has(name) && sockets.size === MAX_LISTENERS)
        fail(directive, `there are over ${MAX_LISTENERS} addresses`)
      sockets.set(name, socket)
      socket.servers.add(server)
      for (const written of directive.args.slice(1)) {
        const flag = written === 'default' ? 'default_server' : written
        if (flag === 'default_server' && socket.flags.has(flag)) fail(directive, `${name} already has a default server`)
        if (flag === 'default_server') socket.fallback = server
        if (FLAGS.includes(flag)) socket.flags.add(flag)
        else if (SOCKET_TUNING.test(flag)) notes.add('tuning', directive, `listen … ${flag.split('=')[0]}`)
        else fail(directive, `the listen parameter "${flag}" is not supported`)
      }
    })
  }
  blockers.each([...sockets.values()], ({ name, host, port, directive }) => {
    const wildcard = formatAddress({ host: host.includes(':') ? '::' : '0.0.0.0', port })
    if (name !== wildcard && sockets.has(wildcard)) fail(directive, `${name} beside ${wildcard} is not supported`)
  })
  return [...sockets.values()]
}

function listenAddress(directive: Directive): Address {
  const [written = ''] = directive.args
  const withHost = /^\d+$/.test(written) ? `*:${written}` : written
  try {
    return parseAddress((/:\d+$/.test(withHost) ? withHost : `${withHost}:80`).replace(/^\*:/, '0.0.0.0:'))
  } catch {
    return fail(directive, `cannot listen on "${written}"; write a port, address:port or [::]:port`)
  }
}

export function listenerOf(
  { name, directive, servers, fallback, flags }: Socket,
  { notes, directory }: Translation,
): ListenerInput {
  if (!flags.has('ssl')) return name
  if (!fallback.one('ssl_certificate')) fail(directive, `the default server of ${name} has no ssl_certificate`)
  const pairs = [fallback, ...servers].flatMap((server) => keyPairs(server, directory))
  for (const certificate of [...servers].flatMap((server) => server.all('ssl_certificate'))) {
    if (certificate.args[0]?.includes('/letsencrypt/')) notes.add('hazard', certificate, RENEWAL)
  }
  const protocols = fallback.one('ssl_protocols')
  if (protocols?.args.some((protocol) => !/^TLSv1\.[23]$/.test(protocol)) ?? true) {
    notes.add('difference', protocols ?? directive, 'protocols older than TLS 1.2 are refused')
  }
  return {
    address: name,
    tls: [...new Map(pairs.map((pair) => [pair.cert, pair])).values()],
    minTls: protocols?.args.every((protocol) => protocol === 'TLSv1.3') ? 'TLSv1.3' : undefined,
    http2: flags.has('http2') || [...servers].some((server) => server.flag('http2', false)),
  }
}

function keyPairs(server: Block, directory: string): KeyPair[] {
  return server.all('ssl_certificate').map((directive, index) => {
    const cert = pemFile(directive, directory)
    const key = pemFile(server.all('ssl_certificate_key')[index], directory)
    return cert && key ? { cert, key } : fail(directive, 'this certificate has no ssl_certificate_key')
  })
}

/** The hosts for which `socket` chooses each of its servers. A name that two of them claim goes to the first. */
export function hostsOn({ servers, fallback }: Socket, { notes, blockers }: Translation): Map<Block, string[]> {
  const claimed = new Set<string>()
  const hosts = new Map<Block, string[]>()
  for (const server of servers) {
    const own = new Set<string>()
    for (const directive of server.own('server_name')) {
      if (server !== fallback && directive.args.includes('')) {
        notes.add('difference', directive, 'server_name "": a request with no Host goes to the default server')
      }
      for (const name of blockers.each(directive.args, (written) => hostPatterns(directive, written))) {
        if (claimed.has(name) && !own.has(name))
          notes.add('hazard', directive, 'an earlier server has the same name, and wins')
        else own.add(name)
        claimed.add(name)
      }
    }
    hosts.set(server, server !== fallback ? [...own] : servers.size > 1 ? [...own, '*'] : ['*'])
  }
  return hosts
}

function hostPatterns(directive: Directive, written: string): string[] {
  if (/^~|\$/.test(written)) fail(directive, `the server name "${written}" is not supported; use names and wildcards`)
  if (written === '*') fail(directive, '"*" is not a server name; mark the listen line default_server')
  const name = written.toLowerCase()
  // By convention these name no host at all.
  if (name === '' || name === '_') return []
  return name.startsWith('.') ? [name.slice(1), `*${name}`] : [name]
}
