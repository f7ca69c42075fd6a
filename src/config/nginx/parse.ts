import { type FilePosition, fail } from '../error.ts'
import { isGarbled, NO_BREAK_SPACE, NOT_UTF8 } from '../text-file.ts'

export interface Directive extends Required<FilePosition> {
  name: string
  args: string[]
  block?: Directive[]
}

export const MAX_DEPTH = 16
const MAX_WORDS = 1000
const MAX_WORD_LENGTH = 4096

const ESCAPES: Record<string, string> = { t: '\t', r: '\r', n: '\n' }

interface Token {
  kind: 'word' | ';' | '{' | '}'
  text: string
  line: number
}

/** Parses nginx's syntax, with no regard to what the directives mean. */
export function parseNginx(text: string, file: string): Directive[] {
  const top: Directive[] = []
  const open: Directive[] = []
  let current: Directive | undefined
  for (const { kind, text: word, line } of tokenise(text, file)) {
    if (!current && top.length === 0 && /^\{$|:$/.test(word)) {
      fail({ file, line }, 'this looks like YAML or JSON, so its name must end in .yaml or .json')
    }
    if (kind === 'word') {
      if (!current) current = { name: word, args: [], file, line }
      else if (current.args.push(word) > MAX_WORDS) fail(current, `"${current.name}" has over ${MAX_WORDS} arguments`)
    } else if (kind === '}') {
      if (current) fail(current, `"${current.name}" does not end with ";"`)
      if (!open.pop()) fail({ file, line }, 'this "}" closes nothing')
    } else {
      if (!current) fail({ file, line }, `unexpected "${kind}"`)
      const siblings = open.at(-1)?.block ?? top
      siblings.push(current)
      if (kind === '{') current.block = []
      if (kind === '{' && open.push(current) > MAX_DEPTH) fail(current, `blocks are nested over ${MAX_DEPTH} deep`)
      current = undefined
    }
  }
  if (current) fail(current, `"${current.name}" does not end with ";"`)
  const unclosed = open.at(-1)
  if (unclosed) fail(unclosed, `the "{" of this "${unclosed.name}" is never closed`)
  return top
}

function* tokenise(text: string, file: string): Generator<Token> {
  let at = 0
  let line = 1
  const advance = () => {
    if (text[at++] === '\n') line++
  }
  while (at < text.length) {
    const first = text.charAt(at)
    if (isSpace(first)) advance()
    else if (first === '#') while (at < text.length && text[at] !== '\n') at++
    else if (first === ';' || first === '{' || first === '}') {
      yield { kind: first, text: first, line }
      at++
    } else {
      const place = { file, line }
      const quote = first === '"' || first === "'" ? first : ''
      at += quote.length
      const start = at
      while (at < text.length && (quote ? text[at] !== quote : !endsWord(text, at))) {
        if (text[at] === '\\') at++
        advance()
      }
      if (quote && at >= text.length) fail(place, `this ${quote} is never closed`)
      if (at - start > MAX_WORD_LENGTH) fail(place, `a word is longer than ${MAX_WORD_LENGTH} characters`)
      const word = text.slice(start, at).replace(/\\(["'\\trn])/g, (_, char: string) => ESCAPES[char] ?? char)
      if (isGarbled(word)) fail(place, NOT_UTF8)
      if (!quote && word.includes('\u00a0')) fail(place, NO_BREAK_SPACE)
      at += quote.length
      // The ")" ends the condition of an "if".
      if (quote && at < text.length && !endsWord(text, at) && text[at] !== ')') {
        fail(place, `a space or ";" must follow the closing ${quote}; is an earlier one missing?`)
      }
      yield { kind: 'word', text: word, line: place.line }
    }
  }
}

const isSpace = (char: string) => char === ' ' || char === '\t' || char === '\r' || char === '\n'

/** As in nginx, "}" and "#" do not end a word, nor does the "{" of `${name}`. */
const endsWord = (text: string, at: number) =>
  isSpace(text.charAt(at)) || text[at] === ';' || (text[at] === '{' && text[at - 1] !== '$')
