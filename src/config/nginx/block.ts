import { distance } from 'fastest-levenshtein'
import { fail } from '../error.ts'
import { closest } from '../validate.ts'
import type { Blockers } from './blockers.ts'
import { type Context, type DirectiveRule, INERT_VALUES, RULES, reasonAgainst } from './directives.ts'
import type { Notes } from './notes.ts'
import type { Directive } from './parse.ts'

/** Inherited directives are read again for each location, so their number is bounded. */
const MAX_REPEATS = 100
const UNBOUNDED = new Set([
  'server',
  'location',
  'upstream',
  'map',
  'allow',
  'deny',
  'set_real_ip_from',
  'limit_req_zone',
])

/** A block, and through it what it inherits. */
export class Block {
  readonly directive: Directive
  readonly #parent: Block | undefined
  readonly #byName = new Map<string, Directive[]>()

  constructor(directive: Directive, parent?: Block) {
    this.directive = directive
    this.#parent = parent
    for (const child of directive.block ?? []) {
      if (!this.#byName.get(child.name)?.push(child)) this.#byName.set(child.name, [child])
    }
  }

  /** Those written in this very block. */
  own(name: string): Directive[] {
    return this.#byName.get(name) ?? []
  }

  /** Those of the nearest block that has any: in nginx, one of a name hides all that would be inherited. */
  all(name: string): Directive[] {
    const meant = this.isGrpc ? name.replace(/^proxy_/, 'grpc_') : name
    return this.#byName.get(meant) ?? this.#parent?.all(meant) ?? []
  }

  /** Under `grpc_pass`, each `grpc_` directive takes the place of the `proxy_` one, and is read by that name. */
  get isGrpc(): boolean {
    return this.#byName.has('grpc_pass')
  }

  /** As `all`, for directives that hide each other. They stay in the order of the file. */
  allOf(...names: string[]): Directive[] {
    if (!names.some((name) => this.#byName.has(name))) return this.#parent?.allOf(...names) ?? []
    const key = names.join()
    if (!this.#byName.has(key))
      this.#byName.set(key, this.directive.block?.filter(({ name }) => names.includes(name)) ?? [])
    return this.own(key)
  }

  /** This block as it is inside one of its `if`s, whose directives take the place of those with the same name. */
  within(branch: Directive): Block {
    const inner = branch.block ?? []
    const hidden = new Set(inner.map(({ name }) => name))
    const outer = this.directive.block?.filter(({ name }) => !hidden.has(name)) ?? []
    return new Block({ ...this.directive, block: [...inner, ...outer] }, this.#parent)
  }

  one(name: string): Directive | undefined {
    return this.all(name)[0]
  }

  value(name: string): string | undefined {
    return this.one(name)?.args[0]
  }

  flag(name: string, otherwise: boolean): boolean {
    const directive = this.one(name)
    if (!directive) return otherwise
    const value = directive.args[0]?.toLowerCase()
    return value === 'on' || (value === 'off' ? false : fail(directive, `"${name}" must be on or off`))
  }

  children(name: string): Block[] {
    return this.own(name).map((directive) => new Block(directive, this))
  }
}

/** Checks every directive against the table, and returns the outermost block, without those that are not supported. */
export function mainScope(directives: Directive[], file: string, notes: Notes, blockers: Blockers): Block {
  let malformed = false

  function checked(parent: Directive, context: Context): Directive {
    const counts = new Map<string, number>()
    const block = (parent.block ?? []).flatMap((directive) => {
      const { name, args, file, line } = directive
      if (args.length === 1 && !directive.block && INERT_VALUES.get(name) === args[0]) {
        notes.add('tuning', directive, name)
        return []
      }
      const rule = RULES.get(name)?.find(({ contexts }) => contexts.includes(context))
      const count = (counts.get(name) ?? 0) + 1
      counts.set(name, count)
      const message = rule ? misuse(directive, rule, count) : refusal(name, context)
      if (message) blockers.add({ file, line, message: `"${name}" ${message}` })
      if (message && rule) malformed = true
      if (message || !rule) return []
      if (rule.dropped === true) notes.add('tuning', directive, name)
      else if (rule.dropped) notes.add('difference', directive, `${name}: ${rule.dropped}`)
      return rule.block && rule.block !== 'opaque' ? checked(directive, rule.block) : directive
    })
    return { ...parent, block }
  }

  const main = checked(completed(directives, file), 'main')
  // What follows a lost ";" would only be misread.
  return malformed ? blockers.stop() : new Block(main)
}

function misuse({ name, args, block }: Directive, rule: DirectiveRule, count: number): string | undefined {
  const { minArgs, maxArgs } = rule
  if (args.length < minArgs || args.length > maxArgs) {
    const range = minArgs === maxArgs ? minArgs : `${minArgs} to ${maxArgs}`
    const hint = args.length > maxArgs ? '; is a ";" missing?' : ''
    return `takes ${range} argument${maxArgs === 1 ? '' : 's'}, not ${args.length}${hint}`
  }
  // A list of any length would hide the line that it swallowed.
  const swallowed = maxArgs > 3 && name !== 'log_format' && args.slice(1, -1).find(isDirectiveName)
  if (swallowed) return `has "${swallowed}" among its arguments; is a ";" missing?`
  if (!block !== !rule.block) return block ? 'takes no block; is a ";" missing?' : 'needs a block in { }'
  if (count > 1 && !rule.repeats) return 'is repeated'
  if (count > MAX_REPEATS && !UNBOUNDED.has(name)) return `is repeated more than ${MAX_REPEATS} times`
  return undefined
}

const isDirectiveName = (word: string) =>
  /^(allow|deny|return|internal)$/.test(word) ||
  (/^[a-z]+_\w+$/.test(word) && (RULES.has(word) || reasonAgainst(word) !== undefined))

function refusal(name: string, context: Context): string {
  if (name === 'location' && context === 'location') return 'is not supported inside another; move it up to the server'
  if (context === 'if') return 'is not supported inside "if", which may hold only "return" and "add_header"'
  if (RULES.has(name)) return `is not supported ${context === 'main' ? 'outside "http"' : `directly in "${context}"`}`
  const reason = reasonAgainst(name)
  if (reason) return `is not supported: ${reason}`
  const meant = closest(name, [...RULES.keys()])
  // nginx has hundreds of directives that the table lacks, so only a slip of the finger is worth a guess.
  const slip = meant && distance(name, meant) <= Math.min(2, name.length / 3)
  return `is not supported${slip ? `; did you mean "${meant}"?` : ''}`
}

/** Puts around an excerpt the blocks that it leaves out. */
function completed(directives: Directive[], file: string): Directive {
  const wrap = (name: string, block: Directive[]) => ({ name, args: [], block, file, line: 0 })
  const has = (wanted: string) => directives.some(({ name }) => name === wanted)
  if (has('http') || has('events')) return wrap('main', directives)
  if (has('server') || !has('location')) return wrap('main', [wrap('http', directives)])

  const fitsHttp = ({ name }: Directive) => RULES.get(name)?.some(({ contexts }) => contexts.includes('http'))
  const site = directives.filter((directive) => !fitsHttp(directive))
  if (!has('listen')) site.push({ name: 'listen', args: ['127.0.0.1:8080'], file, line: 0 })
  return wrap('main', [wrap('http', [...directives.filter(fitsHttp), wrap('server', site)])])
}
