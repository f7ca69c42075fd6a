import { resolve } from 'node:path'
import { fail, formatPlace } from '../error.ts'
import type { UpstreamInput } from '../schema.ts'
import type { Block } from './block.ts'
import type { Blockers } from './blockers.ts'
import { closesConnections, keepAliveMs, speaksHttp2 } from './connections.ts'
import type { Notes } from './notes.ts'
import type { Directive } from './parse.ts'
import { count, time } from './units.ts'
import { type Bindings, toKeyTemplate, withConstants } from './variables.ts'

/** A `proxy_pass` URL, taken apart. */
export interface ProxyPass {
  directive: Directive
  scheme: 'http' | 'https'
  /** An upstream's name, `host:port` or `unix:/path`. */
  authority: string
  /** nginx's `$proxy_host`. */
  host: string
  uri: string
  /** It was written with a variable, so its URI is all that is sent, and not a new prefix. */
  variable: boolean
}

export function parseTarget(directive: Directive, bindings: Bindings): ProxyPass {
  const [written = ''] = directive.args
  const given = withConstants(written, bindings)
  const url = directive.name === 'grpc_pass' ? asHttpUrl(directive, given) : given
  const [, protocol, socket, name, uri = ''] = /^(https?):\/\/(?:(unix:[^:$]+):?|([^/$?]+))(.*)$/is.exec(url) ?? []
  const authority = socket ?? name
  if (!authority || !/^(\/|\$(request_uri|uri)\b|$)/.test(uri)) {
    fail(
      directive,
      '"proxy_pass" needs http:// or https:// and then a host or upstream with no variable in it but a constant from "set"',
    )
  }
  const scheme = protocol?.toLowerCase() === 'https' ? 'https' : 'http'
  const host = socket ? 'localhost' : authority.replace(scheme === 'https' ? /:443$/ : /:80$/, '')
  return { directive, scheme, authority, host, uri, variable: written.includes('$') }
}

/** `grpc_pass` needs no scheme, and takes no URI. */
function asHttpUrl(directive: Directive, target: string): string {
  const [, secure = '', authority] = /^(?:grpc(s?):\/\/)?(unix:[^:$]+:?|[^/$?]+)$/i.exec(target) ?? []
  if (!authority) {
    fail(
      directive,
      '"grpc_pass" needs a host or upstream, perhaps after grpc:// or grpcs://, with no path, and no variable but a constant from "set"',
    )
  }
  return `http${secure}://${authority}`
}

interface UpstreamMember {
  address: string
  weight?: number
  backup?: true
}

interface UpstreamGroup {
  members: UpstreamMember[]
  keepAliveMs: number
  /** Its `hash` or `ip_hash`. */
  hash: Directive | undefined
  directive: Directive
}

/** nginx sets how to connect on a location, so one of its upstreams may become several of ours. */
export class Upstreams {
  readonly used = new Map<string, { upstream: UpstreamInput; directive: Directive }>()
  readonly #groups = new Map<string, UpstreamGroup>()
  readonly #names = new Map<string, string>()
  readonly #notes: Notes
  readonly #directory: string
  #servers = 0

  constructor(http: Block, notes: Notes, blockers: Blockers, directory: string) {
    this.#notes = notes
    this.#directory = directory
    blockers.each(http.children('upstream'), (group) => {
      const { directive } = group
      const name = directive.args[0]?.toLowerCase() ?? ''
      const earlier = this.#groups.get(name)
      if (earlier) fail(directive, `the upstream "${name}" is already defined at ${formatPlace(earlier.directive)}`)
      const servers = group.own('server')
      if (servers.length === 0) fail(directive, `the upstream "${name}" has no server`)
      const members = blockers.each(servers, (server) => member(server, notes))
      // Of several methods, nginx takes the last.
      const method = group.allOf('hash', 'ip_hash', 'least_conn', 'random').at(-1)
      const hash = method?.name.endsWith('hash') ? method : undefined
      if (hash)
        notes.add('difference', hash, `${hash.name}: a client keeps to one server, but not the one that nginx chose`)
      this.#groups.set(name, { members, keepAliveMs: blockers.attempt(() => keepAliveMs(group)) ?? 0, hash, directive })
      if (servers.length > 1 && servers.some(({ args }) => !args.includes('max_fails=0')))
        notes.add('hazard', directive, BLACKOUT)
    })
  }

  /** The name of the upstream that serves `target` under the settings of `scope`, and its number of servers. */
  use(target: ProxyPass, scope: Block, bindings: Bindings): { name: string; servers: number } {
    const { scheme, authority } = target
    const group = this.#groups.get(authority.toLowerCase())
    if (!group && this.#groups.has(authority.toLowerCase().replace(/:\d+$/, ''))) {
      fail(target.directive, "an upstream's name takes no port; put the port on its servers")
    }
    const members = group?.members ?? [{ address: authority }]
    const connect = scope.one('proxy_connect_timeout')
    const isHttp2 = speaksHttp2(scope)
    const keptMs = closesConnections(scope) ? 0 : (group?.keepAliveMs ?? 0)
    const settings = {
      connectTimeoutMs: connect && time(connect),
      protocol: isHttp2 ? ('http2' as const) : undefined,
      // An HTTP/2 server says which requests its closing has missed, so keeping a connection loses none.
      keepAliveMs: isHttp2 ? group?.keepAliveMs || undefined : keptMs,
      hash: group?.hash && hashTemplate(group.hash, bindings),
      tls: scheme === 'https' ? this.#tls(target, scope) : undefined,
    }
    const key = JSON.stringify([authority, settings])
    let name = this.#names.get(key)
    if (name === undefined) {
      name = this.used.has(authority) ? `${authority}-${this.used.size + 1}` : authority
      while (this.used.has(name)) name += '+'
      this.#servers += members.length
      if (this.#servers > MAX_SERVERS) fail(target.directive, `the upstreams have over ${MAX_SERVERS} servers in all`)
      const servers = members.map(({ address, ...rest }) => {
        if (address.startsWith('unix:') && settings.tls)
          fail(target.directive, 'TLS over a Unix socket is not supported')
        const url = address.startsWith('unix:') ? address : `${scheme}://${address}`
        return Object.keys(rest).length > 0 ? { url, ...rest } : url
      })
      this.#names.set(key, name)
      const directive = group?.directive ?? target.directive
      if (servers.length > 0) this.used.set(name, { upstream: { servers, ...settings }, directive })
    }
    if (!connect && members.length > 1) {
      this.#notes.add('difference', target.directive, 'connecting to one of several servers may take 2 s, not 60 s')
    }
    return { name, servers: members.length }
  }

  #tls({ host }: ProxyPass, scope: Block): UpstreamInput['tls'] {
    const file = (name: string) => pemFile(scope.one(name), this.#directory)
    const verify = scope.flag('proxy_ssl_verify', false)
    const given = scope.one('proxy_ssl_name')
    const name = (given?.args[0] ?? host).replace('$proxy_host', () => host).replace(/:\d+$/, '')
    if (given && name.includes('$')) fail(given, `"${given.name}" supports no variable but $proxy_host`)
    const named = (verify || scope.flag('proxy_ssl_server_name', false)) && !/^(\[.*|[\d.]+)$/.test(name)
    return {
      verify,
      ca: file('proxy_ssl_trusted_certificate'),
      servername: named ? name : undefined,
      cert: file('proxy_ssl_certificate'),
      key: file('proxy_ssl_certificate_key'),
    }
  }
}

function hashTemplate(directive: Directive, bindings: Bindings): string {
  if (directive.name === 'ip_hash') return '$(clientNetwork)'
  const [, mode = 'consistent'] = directive.args
  if (mode !== 'consistent') fail(directive, `"hash" takes a key and then only "consistent", not "${mode}"`)
  return toKeyTemplate(directive, bindings)
}

const MAX_SERVERS = 20_000

const BLACKOUT =
  'under nginx, a blip that reaches every server means 502 for all of fail_timeout (10 s by default); ' +
  'here a breaker replaces max_fails and fail_timeout, and probes again within a second'

export function pemFile(directive: Directive | undefined, directory: string): string | undefined {
  const file = directive?.args[0]
  if (directive && /\$|^(data|engine):/.test(file ?? ''))
    fail(directive, `"${directive.name}" must be a plain file name`)
  return file && resolve(directory, file)
}

function member(directive: Directive, notes: Notes): UpstreamMember[] {
  const [address = '', ...parameters] = directive.args
  if (address.includes('://')) fail(directive, 'a server is written host:port; the scheme belongs in proxy_pass')
  // Port 80 even under https, as in nginx.
  const server: UpstreamMember = { address: /^unix:|:\d+$/.test(address) ? address : `${address}:80` }
  for (const parameter of parameters) {
    const [name, value] = parameter.split('=')
    if (name === 'weight') server.weight = count(directive, value ?? '')
    else if (parameter === 'backup') server.backup = true
    else if (name === 'max_fails' || name === 'fail_timeout') {
      notes.add('difference', directive, "max_fails and fail_timeout: the gateway's breaker takes their place")
    } else if (parameter !== 'down' && parameter !== 'resolve') {
      fail(directive, `the server parameter "${parameter}" is not supported`)
    }
  }
  return parameters.includes('down') ? [] : [server]
}
