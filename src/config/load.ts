import { dirname } from 'node:path'
import { formatAddress, parseAddress } from './address.ts'
import { type Environment, type ParsedDocument, readDocument } from './document.ts'
import { ConfigError, fail } from './error.ts'
import { resolveFiles } from './files.ts'
import type { Note } from './nginx/notes.ts'
import { readNginx } from './nginx/translate.ts'
import { type GatewayInput, gatewaySchema } from './schema.ts'
import type { GatewayConfig } from './types.ts'
import { type InvalidValue, type Path, placed, suggest, validate } from './validate.ts'

export interface ConfigOptions {
  /** Replaces the address of the file's only listener, or supplies one. */
  listen?: string
  /** Replaces the file's `admin`, or supplies one. */
  admin?: string
  /** Where `${NAME}` is looked up. Default: `process.env`. */
  env?: Environment
}

export interface Inspection {
  config: GatewayConfig
  input: GatewayInput
  notes: Note[]
}

/**
 * Reads a gateway's configuration, or throws a `ConfigError` that names file, line and cause.
 *
 * @example const config = loadConfig('gateway.yaml', { listen: '127.0.0.1:8080' })
 */
export function loadConfig(file: string, options?: ConfigOptions): GatewayConfig {
  return inspectConfig(file, options).config
}

/** As `loadConfig`, and also tells what was read, and for an nginx file what changes. */
export function inspectConfig(file: string, { listen, admin, env = process.env }: ConfigOptions = {}): Inspection {
  const inspect = (source: ParsedDocument & { notes?: Note[] }) => {
    const config = build(source, dirname(file))
    if (listen !== undefined) moveListener(config, listen)
    if (admin !== undefined) moveAdmin(config, admin)
    return { config, input: source.data as GatewayInput, notes: source.notes ?? [] }
  }
  return isNginxFile(file) ? readNginx(file, inspect) : inspect(readDocument(file, env))
}

/** nginx's site files often have no extension at all. */
export const isNginxFile = (file: string) => !/\.(ya?ml|json)$/i.test(file)

/**
 * Checks a configuration that was built in code. Its file paths are relative to the working directory.
 *
 * @example parseConfig({ listen: 0, upstreams: { a: { servers: [url] } }, routes: [{ path: '/', upstream: 'a' }] })
 */
export function parseConfig(input: GatewayInput): GatewayConfig {
  return build({ data: input, locate: () => ({ file: 'config' }) }, '.')
}

function build({ data, locate }: ParsedDocument, directory: string): GatewayConfig {
  const { $schema: _, ...config } = validate(gatewaySchema, data, locate)
  const checks = [listenerFaults(config), upstreamFaults(config), routeFaults(config), resolveFiles(config, directory)]
  const problems = checks.flatMap((faults) => placed(faults, locate))
  if (problems.length > 0) throw new ConfigError(problems)
  return config
}

function moveListener(config: GatewayConfig, address: string): void {
  // A port that is open to both IPv4 and IPv6 counts as one listener.
  const ipv4 = config.listen.find(({ host }) => host === '0.0.0.0')
  const [listener, ...others] = config.listen.filter(({ host, port }) => host !== '::' || port !== ipv4?.port)
  try {
    if (!listener || others.length > 0) throw new Error('the file has several listeners; change their addresses there')
    config.listen = [{ ...listener, ...parseAddress(address) }]
  } catch (error) {
    fail({ file: '--listen' }, (error as Error).message)
  }
}

function moveAdmin(config: GatewayConfig, address: string): void {
  try {
    config.admin = parseAddress(address)
    for (const { message } of listenerFaults(config)) throw new Error(message)
  } catch (error) {
    fail({ file: '--admin' }, (error as Error).message)
  }
}

function* listenerFaults({ listen, admin }: GatewayConfig): Generator<InvalidValue> {
  const taken = new Set(admin?.port ? [formatAddress(admin)] : [])
  for (const [index, listener] of listen.entries()) {
    const address = formatAddress(listener)
    if (taken.has(address)) yield { path: ['listen', index], message: `${address} is used twice` }
    if (listener.port) taken.add(address)
  }
}

function* upstreamFaults({ upstreams }: GatewayConfig): Generator<InvalidValue> {
  for (const [name, { servers, tls }] of Object.entries(upstreams)) {
    if ((tls.ca || tls.cert || tls.servername) && !servers.some(({ url }) => url.startsWith('https:'))) {
      yield { path: ['upstreams', name, 'tls'], message: 'would go unused, since no server begins with https://' }
    }
  }
}

function* routeFaults({ listen, upstreams, routes }: GatewayConfig): Generator<InvalidValue> {
  const listeners = new Set(listen.map(({ name }) => name))
  /** By host and path, then by listener (or '' for all of them), the route that takes those requests. */
  const claimed = new Map<string, Map<string, number>>()
  for (const [index, route] of routes.entries()) {
    const at = (...rest: Path) => ['routes', index, ...rest]
    if (route.upstream !== undefined && !Object.hasOwn(upstreams, route.upstream)) {
      const hint = suggest(route.upstream, Object.keys(upstreams))
      yield { path: at('upstream'), message: `no upstream is named "${route.upstream}"; ${hint}` }
    }
    for (const name of route.listeners ?? []) {
      if (listeners.has(name)) continue
      yield { path: at('listeners'), message: `no listener is named "${name}"; ${suggest(name, [...listeners])}` }
    }
    if (!(route.path ?? route.exact)) continue
    const rivals = new Set<number | undefined>()
    for (const host of route.host) {
      const key = JSON.stringify([host, route.path, route.exact])
      const owners = claimed.get(key) ?? new Map<string, number>()
      if (!route.listeners) rivals.add(owners.values().next().value)
      for (const listener of route.listeners ?? ['']) {
        rivals.add(owners.get(listener) ?? owners.get(''))
        // One with conditions leaves some requests to those after it.
        if (!route.when) owners.set(listener, index)
      }
      claimed.set(key, owners)
    }
    const rival = [...rivals].find((other) => other !== undefined && other !== index)
    if (rival !== undefined) yield { path: at(), message: `matches the same requests as routes[${rival}]` }
  }
}
