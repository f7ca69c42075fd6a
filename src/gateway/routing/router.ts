import { toBytes } from '../../config/path.ts'
import type { RouteMatch } from '../../config/types.ts'
import type { Inbound } from '../server/inbound.ts'

interface Routed {
  readonly route: RouteMatch
  /** Whether the route's `when` holds. */
  readonly accepts: ((request: Inbound) => boolean) | undefined
}

/** Keys that match one end of a text. A search costs one look-up for each length of key, however many there are. */
class Affixes<T> {
  readonly values = new Map<string, T>()
  /** Longest first. */
  lengths: number[] = []

  set(key: string, value: T): void {
    this.values.set(key, value)
    if (!this.lengths.includes(key.length)) this.lengths = [...this.lengths, key.length].sort((a, b) => b - a)
  }
}

function firstFor<T extends Routed>(request: Inbound, entries: T[] | undefined): T | undefined {
  if (entries) for (const entry of entries) if (!entry.accepts || entry.accepts(request)) return entry
  return undefined
}

/** The routes of one host. */
class Paths<T extends Routed> {
  #anyPath: T[] | undefined
  readonly #exact = new Map<string, T[]>()
  readonly #prefixes = new Affixes<T[]>()
  readonly #patterns: [RegExp, T][] = []

  add(entry: T): void {
    const { path, exact, regex, ignoreCase } = entry.route
    const key = toBytes(path ?? exact ?? '')
    const after = (earlier: T[] = []) => {
      earlier.push(entry)
      return earlier
    }
    if (path !== undefined) this.#prefixes.set(key, after(this.#prefixes.values.get(key)))
    else if (exact !== undefined) this.#exact.set(key, after(this.#exact.get(key)))
    else if (regex !== undefined) this.#patterns.push([new RegExp(toBytes(regex), ignoreCase ? 'i' : ''), entry])
    else this.#anyPath = after(this.#anyPath)
  }

  find(request: Inbound): T | undefined {
    const { path } = request
    const exact = this.#exact.size > 0 ? this.#exact.get(path) : undefined
    const first = firstFor(request, this.#anyPath) ?? firstFor(request, exact)
    if (first) return first
    let longest: T | undefined
    for (const length of this.#prefixes.lengths) {
      if (length <= path.length) longest = firstFor(request, this.#prefixes.values.get(path.slice(0, length)))
      if (longest) break
    }
    if (longest?.route.beforeRegex) return longest
    for (const [pattern, entry] of this.#patterns) {
      const groups = pattern.exec(path)
      if (!groups || entry.accepts?.(request) === false) continue
      request.groups = groups
      return entry
    }
    return longest
  }
}

/** The routes of one listener. A `regex` route leaves its groups on the request. */
export class Router<T extends Routed> {
  readonly #any = new Paths<T>()
  readonly #names = new Map<string, Paths<T>>()
  readonly #endings = new Affixes<Paths<T>>()
  readonly #beginnings = new Affixes<Paths<T>>()

  constructor(entries: readonly T[]) {
    const hosts = new Map([['*', this.#any]])
    for (const entry of entries) {
      for (const host of entry.route.host) {
        const paths = hosts.get(host) ?? new Paths<T>()
        hosts.set(host, paths)
        paths.add(entry)
      }
    }
    hosts.delete('*')
    for (const [host, paths] of hosts) {
      if (host.startsWith('*')) this.#endings.set(host.slice(1), paths)
      else if (host.endsWith('*')) this.#beginnings.set(host.slice(0, -1), paths)
      else this.#names.set(host, paths)
    }
  }

  find(request: Inbound): T | undefined {
    let found = this.#names.size > 0 ? this.#names.get(request.hostname)?.find(request) : undefined
    for (const length of this.#endings.lengths) {
      if (length >= request.hostname.length) continue
      found ??= this.#endings.values.get(request.hostname.slice(-length))?.find(request)
    }
    for (const length of this.#beginnings.lengths) {
      if (length >= request.hostname.length) continue
      found ??= this.#beginnings.values.get(request.hostname.slice(0, length))?.find(request)
    }
    return found ?? this.#any.find(request)
  }
}
