// nginx runs a block's `set`, `if` and `return` in order, as a small script. Here each way through it becomes a route.
import { fail } from '../error.ts'
import type { RouteInput } from '../schema.ts'
import type { Location } from './context.ts'
import type { Directive } from './parse.ts'
import { translateRegex } from './regex.ts'
import { type Bindings, isBuiltIn, toTemplate, withConstants } from './variables.ts'

export interface Script {
  /** One for each `if`, in the order in which they are to be tried. */
  branches: Location[]
  /** For the requests that meet no `if`. */
  otherwise: Location
}

export function readScript(location: Location): Script {
  const { scope, blockers } = location
  let { bindings } = location
  let rewrite: Directive | undefined
  const returning: Location[] = []
  const passing: Location[] = []
  for (const directive of scope.directive.block ?? []) {
    const { name } = directive
    if (name === 'return') break
    if (name === 'rewrite') rewrite = directive
    if (name !== 'set' && name !== 'if') continue
    blockers.attempt(() => {
      if (rewrite) fail(directive, `"${name}" is skipped when the "rewrite" above it matches; move it up`)
      if (name === 'set') bindings = assigned(directive, bindings)
      else {
        const when = conditionOf(directive, bindings)
        const branch = { ...location, scope: scope.within(directive), match: { ...location.match, when }, bindings }
        const [header] = directive.block?.filter(({ name }) => name === 'add_header') ?? []
        if (header && scope.directive.name === 'server')
          fail(header, '"add_header" in an "if" needs a location around it')
        ;(directive.block?.some(({ name }) => name === 'return') ? returning : passing).push(branch)
      }
    })
  }
  // The first `return` ends the script. Failing that, the last `if` that holds decides the headers.
  const last = passing.reverse().map((branch) => ({ ...branch, bindings }))
  return { branches: [...returning, ...last], otherwise: { ...location, bindings } }
}

function assigned(directive: Directive, bindings: Bindings): Bindings {
  const [variable = '', text = ''] = directive.args
  const name = /^\$(\w+)$/.exec(variable)?.[1]?.toLowerCase() ?? fail(directive, `"${variable}" is not a variable`)
  if (isBuiltIn(name)) fail(directive, `"set" cannot change ${variable}, which is one of nginx's own`)
  const value = withConstants(text, bindings)
  if (value.includes('$')) fail(directive, '"set" is supported only with a constant, not with part of the request')
  if (value.length > MAX_VALUE_LENGTH) fail(directive, `the value is longer than ${MAX_VALUE_LENGTH} characters`)
  return { ...bindings, constants: new Map(bindings.constants).set(name, value) }
}

/** One `set` may repeat another's value, and so double it. */
const MAX_VALUE_LENGTH = 4096

function conditionOf(directive: Directive, bindings: Bindings): RouteInput['when'] {
  const words = [...directive.args]
  if (!words[0]?.startsWith('(') || !words.at(-1)?.endsWith(')')) fail(directive, 'the condition must be in ( )')
  if (words[0] === '(') words.shift()
  else words[0] = words[0].slice(1)
  const last = words.pop()?.slice(0, -1)
  if (last) words.push(last)

  const [variable = '', operator, operand = ''] = words
  const tested = /^\$\w+$/.test(variable) && (words.length === 1 || words.length === 3)
  const template = tested ? toTemplate(directive, variable, bindings) : ''
  const name = /^\$\(([a-z][\w.-]*)\)$/i.exec(template)?.[1]
  if (!name && template.includes(')$(')) {
    fail(directive, `with underscores_in_headers on, ${variable} may be either of two headers, so "if" cannot test it`)
  }
  if (!name) fail(directive, '"if" is supported only to test a part of the request, such as $host or $http_origin')
  if (operator === undefined) return { [name]: { is: ['', '0'], not: true } }

  const not = operator.startsWith('!') || undefined
  if (/^!?~\*?$/.test(operator)) {
    const { source, ignoreCase } = translateRegex(directive, operand)
    return { [name]: { regex: source, ignoreCase: ignoreCase || operator.endsWith('*') || undefined, not } }
  }
  if (!/^!?=$/.test(operator)) fail(directive, `"${operator}" is not one of =, !=, ~, ~*, !~ and !~*`)
  const is = withConstants(operand, bindings)
  if (is.includes('$')) fail(directive, '"if" is supported only to compare with a constant')
  return { [name]: not ? { is, not } : is }
}
