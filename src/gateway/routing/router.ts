import { toBytes } from '../../config/path.ts'
import type { RouteMatch } from '../../config/types.ts'

interface Routed {
  readonly route: RouteMatch
}

/** What is matched. A `regex` route leaves its groups here. */
interface Subject {
  readonly hostname: string
  readonly path: string
  groups: RegExpExecArray | undefined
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

/** The routes of one host. */
class Paths<T extends Routed> {
  readonly #exact = new Map<string, T>()
  readonly #prefixes = new Affixes<T>()
  readonly #patterns: [RegExp, T][] = []

  add(entry: T): void {
    const { path, exact, regex = '', ignoreCase } = entry.route
    if (path !== undefined) this.#prefixes.set(toBytes(path), entry)
    else if (exact !== undefined) this.#exact.set(toBytes(exact), entry)
    else this.#patterns.push([new RegExp(toBytes(regex), ignoreCase ? 'i' : ''), entry])
  }

  find(subject: Subject): T | undefined {
    const { path } = subject
    const exact = this.#exact.size > 0 ? this.#exact.get(path) : undefined
    if (exact) return exact
    let longest: T | undefined
    for (const length of this.#prefixes.lengths) {
      if (length <= path.length) longest = this.#prefixes.values.get(path.slice(0, length))
      if (longest) break
    }
    if (longest?.route.beforeRegex) return longest
    for (const [pattern, entry] of this.#patterns) {
      subject.groups = pattern.exec(path) ?? undefined
      if (subject.groups) return entry
    }
    return longest
  }
}

/** The routes of one listener. */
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

  find(subject: Subject): T | undefined {
    let found = this.#names.size > 0 ? this.#names.get(subject.hostname)?.find(subject) : undefined
    for (const length of this.#endings.lengths) {
      if (length >= subject.hostname.length) continue
      found ??= this.#endings.values.get(subject.hostname.slice(-length))?.find(subject)
    }
    for (const length of this.#beginnings.lengths) {
      if (length >= subject.hostname.length) continue
      found ??= this.#beginnings.values.get(subject.hostname.slice(0, length))?.find(subject)
    }
    return found ?? this.#any.find(subject)
  }
}
