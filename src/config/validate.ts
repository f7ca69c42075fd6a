import { distance } from 'fastest-levenshtein'
import * as v from 'valibot'
import { ConfigError, type ConfigProblem, type FilePosition, MAX_PROBLEMS } from './error.ts'

export type Path = (string | number)[]

/** Finds where the value at `path`, or else the nearest thing around it, was written. */
export type Locate = (path: Path) => FilePosition

export interface InvalidValue {
  path: Path
  message: string
}

/** Parses `input`, or throws a `ConfigError` that names the place and the cause of every fault. */
export function validate<Schema extends v.GenericSchema>(
  schema: Schema,
  input: unknown,
  locate: Locate,
): v.InferOutput<Schema> {
  const result = v.safeParse(schema, input, { abortPipeEarly: true, message: describe })
  if (result.success) return result.output
  throw new ConfigError(
    placed(
      result.issues.flatMap((issue) => faultsOf(issue, [], schema)),
      locate,
    ),
  )
}

export function placed(faults: Iterable<InvalidValue>, locate: Locate): ConfigProblem[] {
  const problems = new Map<string, ConfigProblem>()
  for (const fault of faults) {
    const message = `${formatPath(fault.path)}: ${fault.message}`
    if (!problems.has(message)) problems.set(message, { ...locate(fault.path), message })
    if (problems.size > MAX_PROBLEMS) break
  }
  return [...problems.values()]
}

const formatPath = (path: Path) =>
  path.map((key, index) => (typeof key === 'number' ? `[${key}]` : index ? `.${key}` : key)).join('') || 'the top level'

const KINDS: Record<string, string> = {
  Object: 'a map of keys and values',
  Array: 'a list',
  string: 'text',
  number: 'a number',
  null: 'empty',
}

function describe({ expected, received }: v.BaseIssue<unknown>): string {
  const kinds = new Set(expected?.split(/[()| ]+/).filter(Boolean))
  return `must be ${[...kinds].map((kind) => KINDS[kind] ?? kind).join(' or ')}, not ${KINDS[received] ?? received}`
}

/** Valibot takes a list for an object whose keys are 0, 1 and so on. */
const isListAsMap = (step: v.IssuePathItem) => step.type === 'object' && Array.isArray(step.input)

/** Of a union's options, the writer meant the one that got past the check of its type. */
function fitsInKind({ path, kind, issues }: v.BaseIssue<unknown>): boolean {
  return path ? !isListAsMap(path[0]) : kind !== 'schema' || (issues?.some(fitsInKind) ?? false)
}

function faultsOf(issue: v.BaseIssue<unknown>, parent: Path, root: v.GenericSchema): InvalidValue[] {
  const path = [...parent, ...(issue.path ?? []).map(({ key }) => key as string | number)]
  const list = issue.path?.findIndex(isListAsMap) ?? -1
  if (list >= 0) return [{ path: path.slice(0, parent.length + list), message: `must be ${KINDS.Object}, not a list` }]
  const meant = issue.issues?.filter(fitsInKind)
  if (meant?.length) return meant.flatMap((inner) => faultsOf(inner, path, root))
  if (issue.type !== 'strict_object' || issue.path?.at(-1)?.origin !== 'key') return [{ path, message: issue.message }]
  if (issue.expected !== 'never') return [{ path, message: 'is missing' }]
  const around = path.slice(0, -1)
  const known = keysAt(root, around)
  // Valibot stops at a map's first unknown key.
  const others = Object.keys(issue.path.at(-1)?.input as object).filter((key) => !known.includes(key))
  return [...new Set([String(path.at(-1)), ...others.slice(0, MAX_PROBLEMS + 1)])].map((key) => {
    const ours = OUR_NAMES.get(key)
    const meant = ours && known.includes(ours) ? ours : key
    return { path: [...around, key], message: `unknown key; ${suggest(meant, known)}` }
  })
}

/** For what other tools call them, which no likeness in spelling would find. */
const OUR_NAMES = new Map([
  ['retries', 'attempts'],
  ['timeout', 'deadlineMs'],
  ['timeoutMs', 'deadlineMs'],
])

interface SchemaNode {
  entries?: Record<string, SchemaNode>
  options?: SchemaNode[]
  wrapped?: SchemaNode
  getter?: () => SchemaNode
  item?: SchemaNode
  value?: SchemaNode
}

/** The keys that the object at `path` may have. */
function keysAt(schema: object | undefined, path: Path): string[] {
  const { entries, options, wrapped, getter, item, value }: SchemaNode = schema ?? {}
  if (wrapped || getter) return keysAt(wrapped ?? getter?.(), path)
  if (options) return options.flatMap((option) => keysAt(option, path))
  const [key, ...rest] = path
  if (key === undefined) return Object.keys(entries ?? {})
  return keysAt(entries?.[key] ?? item ?? value, rest)
}

/** The one of `known` that `word` probably stands for. */
export function closest(word: string, known: string[]): string | undefined {
  const typed = word.slice(0, 64).toLowerCase()
  const edits = (name: string) => (typed.length > 2 && name.startsWith(typed) ? 1 : distance(typed, name))
  return known
    .map((name) => ({ name, edits: edits(name.toLowerCase()) }))
    .filter(({ name, edits }) => edits <= Math.min(3, Math.ceil(name.length / 4) + 1, typed.length - 1))
    .sort((a, b) => a.edits - b.edits)[0]?.name
}

export function suggest(word: string, known: string[]): string {
  const meant = closest(word, known)
  return meant ? `did you mean "${meant}"?` : `expected one of: ${known.slice(0, 40).join(', ') || '(none)'}`
}
