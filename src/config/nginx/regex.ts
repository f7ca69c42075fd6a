import { fail } from '../error.ts'
import type { Directive } from './parse.ts'

export interface Pattern {
  source: string
  ignoreCase: boolean
  /** The name of each group in order, or '' for one that has none. */
  groups: string[]
}

const ANCHORS: Record<string, string> = { '\\A': '^', '\\z': '$', '\\Z': '$' }
const PIECES = /\\x[\da-fA-F]{2}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?P?<(\w+)>|\(\??/gs
/** JavaScript would accept these and silently read them otherwise: as plain letters, or as a class of `[` and `:`. */
const FOREIGN = /^\\(?![bBdDfnrsStwW]|x..)[a-zA-Z]|^\[:/

/** Turns a PCRE pattern into one that JavaScript reads the same way, or refuses it. */
export function translateRegex(directive: Directive, pcre: string): Pattern {
  const ignoreCase = pcre.startsWith('(?i)')
  const groups: string[] = []
  const check = (piece: string) => {
    if (FOREIGN.test(piece)) fail(directive, `${piece} in the regular expression is not supported`)
  }
  const source = pcre.slice(ignoreCase ? 4 : 0).replace(PIECES, (piece, name?: string) => {
    if (name || piece === '(') {
      groups.push(name ?? '')
      return '('
    }
    if (!piece.startsWith('[')) {
      if (!ANCHORS[piece]) check(piece)
      return ANCHORS[piece] ?? piece
    }
    for (const [inner] of piece.slice(1).matchAll(/\\x[\da-fA-F]{2}|\\.|\[:/gs)) check(inner)
    return piece.replace(/^(\[\^?)\]/, '$1\\]')
  })
  try {
    RegExp(source)
  } catch (error) {
    fail(directive, `${(error as Error).message} (JavaScript's syntax applies)`)
  }
  return { source, ignoreCase, groups }
}

export const escapeRegex = (text: string) => text.replace(/[$()*+.?[\\\]^{|}]/g, '\\$&')
