import { ConfigError, type ConfigProblem, fail, MAX_PROBLEMS } from '../error.ts'
import { closest } from '../validate.ts'
import { type Context, type DirectiveRule, INERT_VALUES, RULES, reasonAgainst } from './directives.ts'
import type { Notes } from './notes.ts'
import type { Directive } from './parse.ts'

/** Inherited directives are read again for each location, so their number is bounded. */
const MAX_REPEATS = 100
const UNBOUNDED = new Set(['server', 'location', 'upstream', 'map'])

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
    return this.#byName.get(name) ?? this.#parent?.all(name) ?? []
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

/** Checks every directive against the table, and returns the outermost block. Reports all refusals together. */
export function mainScope(directives: Directive[], file: string, notes: Notes): Block {
  const main = completed(directives, file)
  const problems: ConfigProblem[] = []

  function check(block: Directive[], context: Context): void {
    const counts = new Map<string, number>()
    for (const directive of block) {
      if (problems.length > MAX_PROBLEMS) return
      const { name, args, file, line } = directive
      if (args.length === 1 && !directive.block && INERT_VALUES.get(name) === args[0]) {
        notes.add('tuning', directive, name)
        continue
      }
      const rule = RULES.get(name)?.find(({ contexts }) => contexts.includes(context))
      const count = (counts.get(name) ?? 0) + 1
      counts.set(name, count)
      const message = rule ? misuse(directive, rule, count) : refusal(name, context)
      if (message) problems.push({ file, line, message: `"${name}" ${message}` })
      else if (rule?.dropped === true) notes.add('tuning', directive, name)
      else if (rule?.dropped) notes.add('difference', directive, `${name}: ${rule.dropped}`)
      else if (rule?.block && rule.block !== 'opaque') check(directive.block ?? [], rule.block)
    }
  }

  check(main.block ?? [], 'main')
  if (problems.length > 0) throw new ConfigError(problems)
  return new Block(main)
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
  /^(allow|deny|return)$/.test(word) ||
  (/^[a-z]+_\w+$/.test(word) && (RULES.has(word) || reasonAgainst(word) !== undefined))

function refusal(name: string, context: Context): string {
  if (name === 'location' && context === 'location') return 'is not supported inside another; move it up to the server'
  if (RULES.has(name)) return `is not supported ${context === 'main' ? 'outside "http"' : `directly in "${context}"`}`
  const reason = reasonAgainst(name)
  if (reason) return `is not supported: ${reason}`
  const meant = closest(name, [...RULES.keys()])
  return `is not supported${meant ? `; did you mean "${meant}"?` : ''}`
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
