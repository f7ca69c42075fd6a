import type { ParsedDocument } from '../document.ts'
import { fail } from '../error.ts'
import type { GatewayInput } from '../schema.ts'
import type { Path } from '../validate.ts'
import { rateZones } from './admission.ts'
import { type Block, mainScope } from './block.ts'
import { Blockers } from './blockers.ts'
import type { Translation } from './context.ts'
import { configDirectory, readWithIncludes } from './include.ts'
import { limitsOf } from './limits.ts'
import { type PlacedRoute, serverRoutes } from './locations.ts'
import { type Note, Notes } from './notes.ts'
import { hostsOn, listenerOf, type Socket, socketsOf } from './servers.ts'
import { routeSource, serverSource } from './sources.ts'
import { count } from './units.ts'
import { Upstreams } from './upstreams.ts'

/** Inheritance and virtual hosts multiply, so a small file could otherwise expand without bound. */
const MAX_EXPANDED_CHARACTERS = 16 * 1024 * 1024

const ALWAYS = [
  'responses stream at the pace of their client, and are not buffered',
  'upstreams never get HTTP/1.0, and get Request-Timeout-Ms and, on a retry, Request-Attempt',
  'error pages are problem+json, and there is no Server header',
  'X-Accel-* headers are hidden but not obeyed',
]

type Translated = ParsedDocument & { data: GatewayInput; notes: Note[] }

/**
 * Reads an nginx file, whole or an excerpt, as the configuration that a YAML file would hold, and gives that to `build`.
 * If parts cannot be translated, `build` still sees the rest, so that its faults are reported with theirs.
 */
export function readNginx<T>(file: string, build: (translated: Translated) => T): T {
  const blockers = new Blockers()
  return blockers.finish(() => build(translate(file, blockers)))
}

function translate(file: string, blockers: Blockers): Translated {
  const notes = new Notes()
  const main = mainScope(readWithIncludes(file, notes), file, notes, blockers)
  const [http] = main.children('http')
  const servers = http?.children('server') ?? []
  if (!http || servers.length === 0) fail({ file }, 'there is no "server" or "location" block, so nothing to serve')

  const directory = configDirectory(file)
  const upstreams = new Upstreams(http, notes, blockers, directory)
  const zones = rateZones(http, blockers)
  const translation = { notes, blockers, directory, upstreams, zones, upgradeVariables: upgradeVariables(http, notes) }
  for (const message of ALWAYS) notes.add('difference', undefined, message)
  const sockets = socketsOf(servers, translation)
  if (sockets.length === 0) blockers.stop()
  const routes = routesOf(servers, sockets, translation)
  if (routes.length === 0) blockers.stop()
  const data: GatewayInput = {
    listen: sockets.map((socket) => blockers.attempt(() => listenerOf(socket, translation)) ?? socket.name),
    workers: blockers.attempt(() => workers(main)),
    limits: blockers.attempt(() => limitsOf(main, servers)),
    log: logsAccess(servers, notes) ? { access: true } : undefined,
    upstreams: Object.fromEntries([...upstreams.used].map(([name, { upstream }]) => [name, upstream])),
    routes: routes.map(({ route }) => route),
  }

  function locate([section, key, ...rest]: Path) {
    if (section === 'routes') return routeSource(routes[Number(key)]?.scope, rest)
    if (section === 'listen') return sockets[Number(key)]?.directive
    if (section === 'upstreams') return serverSource(upstreams.used.get(String(key))?.directive, rest)
    return main.one('worker_processes')
  }
  return {
    data,
    notes: notes.list(),
    locate: (path) => {
      const directive = locate(path)
      return { file: directive?.file ?? file, line: directive?.line }
    },
  }
}

function routesOf(servers: Block[], sockets: Socket[], translation: Translation): PlacedRoute[] {
  let characters = 0
  const spend = (scope: Block, amount: number) => {
    characters += amount
    if (characters > MAX_EXPANDED_CHARACTERS) fail(scope.directive, 'the configuration expands to more than 16 MiB')
  }

  // A server is written out once for each set of listeners on which it answers to the same hosts.
  const audiences = new Map(
    servers.map((server) => [server, new Map<string, { host: string[]; listeners: string[] }>()]),
  )
  for (const socket of sockets) {
    for (const [server, host] of hostsOn(socket, translation)) {
      const key = host.join(' ')
      spend(server, key.length)
      const audience = audiences.get(server)?.get(key) ?? { host, listeners: [] }
      audience.listeners.push(socket.name)
      if (key) audiences.get(server)?.set(key, audience)
    }
  }

  const routes: PlacedRoute[] = []
  for (const [server, groups] of audiences) {
    for (const { route, scope } of serverRoutes(server, translation)) {
      // Lists of addresses have no limit of their own, and cost time even if they come to nothing.
      const addresses = scope.allOf('allow', 'deny').length + scope.all('set_real_ip_from').length
      spend(server, JSON.stringify(route).length + addresses)
      for (const [key, { host, listeners }] of groups) {
        spend(server, (key.length + 32 * host.length) * listeners.length)
        const narrowed = {
          listeners: listeners.length < sockets.length ? listeners : undefined,
          host: key === '*' ? undefined : host,
        }
        routes.push({ route: { ...narrowed, ...route }, scope })
      }
    }
  }
  return routes
}

/**
 * Any other map is harmless until its variable is used, which is then refused as unknown. The usual name needs no map,
 * since a site's file leaves that to nginx.conf.
 */
function upgradeVariables(http: Block, notes: Notes): Set<string> {
  const variables = new Set(['$connection_upgrade'])
  for (const directive of http.own('map')) {
    const [source, variable = ''] = directive.args
    const upgrades = directive.block?.some(({ args }) => args[0]?.toLowerCase() === 'upgrade')
    if (source === '$http_upgrade' && upgrades) variables.add(variable)
    else {
      variables.delete(variable)
      notes.add('tuning', directive, 'map')
    }
  }
  return variables
}

function workers(main: Block): number | string | undefined {
  const directive = main.one('worker_processes')
  return directive && (directive.args[0] === 'auto' ? 'auto' : count(directive))
}

function logsAccess(servers: Block[], notes: Notes): boolean {
  const scopes = servers.flatMap((server) => [server, ...server.children('location')])
  const logs = [...new Set(scopes.flatMap((scope) => scope.all('access_log')))]
  const on = logs.some(({ args }) => args[0] !== 'off')
  for (const directive of logs) {
    if (on) notes.add('difference', directive, 'access_log: every request is logged to standard output, as JSON')
    else notes.add('tuning', directive, 'access_log')
  }
  return on
}
