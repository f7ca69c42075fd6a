import stripJsonComments from 'strip-json-comments'
import { type Document, isCollection, isMap, isNode, isScalar, isSeq, LineCounter, visit, type YAMLError } from 'yaml'
import { ConfigError, type ConfigProblem, type FilePosition, fail } from './error.ts'
import { isGarbled, NO_BREAK_SPACE, NOT_UTF8, readTextFile } from './text-file.ts'
import type { Locate, Path } from './validate.ts'
import { expandAliases, parseYaml, type Refuse } from './yaml-limits.ts'

export type Environment = Record<string, string | undefined>

export interface ParsedDocument {
  data: unknown
  locate: Locate
}

/**
 * Reads a YAML or JSON file. With `env`, `${NAME}` and `${NAME:-default}` are replaced inside values, so a variable
 * cannot change the structure.
 */
export function readDocument(file: string, env?: Environment): ParsedDocument {
  const lineCounter = new LineCounter()
  const placeOf = (offset = 0): FilePosition => ({ file, line: lineCounter.linePos(offset).line })
  const written = readTextFile(file)
  const text = /\.json$/i.test(file) ? stripJsonComments(written) : written
  const refuse: Refuse = (offset, message) => fail(placeOf(offset), message)
  // JSON is YAML too, so one parser gives both their line numbers.
  const { first: document, second } = parseYaml(text, lineCounter.addNewLine, refuse)
  const error = document.errors[0] ?? document.warnings[0]
  if (error) refuse(error.pos[0], explain(error, text))
  if (second) refuse(second.range[0], 'a second document begins here')
  if (!document.contents) fail({ file }, 'the file is empty')

  const problems: ConfigProblem[] = []
  const report = (node: unknown, message: string) => problems.push({ ...placeOf(offsetOf(node)), message })
  visit(document, {
    Map(_, map) {
      const seen = new Set<string>()
      for (const { key } of map.items) {
        if (isCollection(key)) refuse(offsetOf(key), 'a key must be text, not a list or a map')
        if (seen.has(String(key))) report(key, `the key "${key}" is repeated`)
        seen.add(String(key))
      }
    },
    Alias(_, node) {
      if (node.source.startsWith('.')) report(node, QUOTE)
    },
    Scalar(role, node) {
      if (isGarbled(node.source ?? '')) report(node, NOT_UTF8)
      if (!env || role === 'key' || typeof node.value !== 'string') return
      node.value = expand(node.value, env, (message) => report(node, message))
    },
  })
  if (problems.length > 0) throw new ConfigError(problems)
  expandAliases(document, refuse)
  try {
    return { data: document.toJS(), locate: (path) => placeOf(find(document, path)) }
  } catch (error) {
    // Something other than a map is merged.
    return fail({ file }, (error as Error).message)
  }
}

const QUOTE = 'put quotes around a value that begins with * or ['

function explain({ message, pos: [offset] }: YAMLError, text: string): string {
  // Both come with text that was copied from a page.
  if (text.startsWith('```', offset)) return 'remove the ``` lines around the text'
  if (/^.*\u00a0/.test(text.slice(offset))) return NO_BREAK_SPACE
  if (text.startsWith('${', offset - 1)) return 'inside [ ] or { }, put quotes around a value that reads a variable'
  return text[offset] === '*' || text.startsWith(']:', offset - 1) ? QUOTE : message
}

function expand(value: string, env: Environment, report: (message: string) => void): string {
  return value.replace(/\$\$\{|\$\{(?:(\w+)(?::-([^{}]*))?\})?/g, (match, name?: string, fallback?: string) => {
    if (match === '$${') return '${'
    const found = name && Object.hasOwn(env, name) ? env[name] : undefined
    const result = found || (fallback ?? found)
    if (result !== undefined) return result
    report(
      name
        ? `the environment variable ${name} is not set`
        : `write \${NAME}, \${NAME:-default}, or $\${ for a plain \${`,
    )
    return ''
  })
}

const offsetOf = (node: unknown) => (isNode(node) ? node.range?.[0] : undefined)

function find(document: Document, path: Path): number | undefined {
  let node: unknown = document.contents
  let offset = offsetOf(node)
  for (const step of path) {
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && `${key.value}` === step) : undefined
    node = isSeq(node) ? node.items[step as number] : pair?.value
    offset = offsetOf(pair?.key ?? node) ?? offset
  }
  return offset
}
