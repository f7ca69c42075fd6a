// A small file can cost gigabytes, by its nesting, its aliases or its sheer number of faults. These stop early instead.
import { Composer, CST, type Document, isAlias, isCollection, isScalar, Lexer, type Node, Parser, visit } from 'yaml'

const MAX_DEPTH = 100
/** More than a real file of the largest size has. */
const MAX_TOKENS = 500_000
const MAX_VALUES = 500_000
const MAX_CHARACTERS = 16 * 1024 * 1024

const TOO_DEEP = `lists and maps are nested deeper than the limit of ${MAX_DEPTH}`
const UNCOUNTED = new Set<string | null>(['space', 'newline', 'comment', 'scalar'])

export type Refuse = (offset: number | undefined, message: string) => never

/** The text's first document, and its second if it has one. */
export function parseYaml(text: string, onNewLine: (offset: number) => void, refuse: Refuse) {
  // The library's own search for repeated keys is quadratic.
  const composer = new Composer({ merge: true, uniqueKeys: false })
  const { stackTraceLimit } = Error
  // It makes an Error of every fault, and their stacks would be most of the cost.
  Error.stackTraceLimit = 0
  try {
    const [first, second] = composer.compose(tokensOf(text, onNewLine, refuse), true, text.length)
    return { first: first as Document.Parsed, second }
  } finally {
    Error.stackTraceLimit = stackTraceLimit
  }
}

function* tokensOf(text: string, onNewLine: (offset: number) => void, refuse: Refuse): Generator<CST.Token> {
  const parser = new Parser(onNewLine)
  let count = 0
  onNewLine(0)
  for (const lexeme of new Lexer().lex(text)) {
    for (const token of parser.next(lexeme)) {
      yield token
      if (token.type === 'error') return
    }
    // The stack also holds the document and the value being read.
    if (parser.stack.length > MAX_DEPTH + 2) refuse(parser.offset, TOO_DEEP)
    if (!UNCOUNTED.has(CST.tokenType(lexeme)) && ++count > MAX_TOKENS)
      refuse(parser.offset, 'the file has more than the limit of 500,000 values and punctuation marks')
  }
  yield* parser.end()
}

/** Puts each anchor's value in the place of its aliases. The library would search the whole file for each one. */
export function expandAliases(document: Document, refuse: Refuse): void {
  const anchors = new Map<string, Node>()
  const defined = new Set<Node>()
  let values = 0
  let characters = 0
  let at: number | undefined
  // A node that replaces an alias is visited again, so the counts are those of the expanded file.
  visit(document, {
    Node(_, node, parents) {
      if (isAlias(node)) {
        at = node.range?.[0]
        const value = anchors.get(node.source) ?? refuse(at, `the alias *${node.source} has no anchor before it`)
        return parents.includes(value) ? refuse(at, `the alias *${node.source} is inside its own anchor`) : value
      }
      if (node.anchor && !defined.has(node)) anchors.set(node.anchor, node)
      if (node.anchor) defined.add(node)
      if (isScalar(node)) characters += String(node.value).length
      if (++values > MAX_VALUES || characters > MAX_CHARACTERS)
        refuse(at, 'with its aliases expanded, the file is past the limit of 500,000 values or 16 MiB')
      if (parents.filter(isCollection).length > MAX_DEPTH) refuse(at, TOO_DEEP)
      return undefined
    },
  })
}
