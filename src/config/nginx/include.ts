import { type Dirent, existsSync, readdirSync } from 'node:fs'
import { dirname, isAbsolute, join, resolve } from 'node:path'
import { globSync } from 'tinyglobby'
import { fail } from '../error.ts'
import { readTextFile } from '../text-file.ts'
import type { Notes } from './notes.ts'
import { type Directive, MAX_DEPTH, parseNginx } from './parse.ts'

const MAX_INCLUDES = 2000
const MAX_TOTAL_CHARACTERS = 4 * 1024 * 1024
const WILDCARD = /[*?[]/

/** Relative paths start at the directory of nginx.conf, which for a file in sites-enabled or conf.d is one level up. */
export function configDirectory(file: string): string {
  const own = dirname(file)
  return [own, join(own, '..')].find((directory) => existsSync(join(directory, 'nginx.conf'))) ?? own
}

/** Reads a file's directives, with every `include` replaced by what it names. */
export function readWithIncludes(main: string, notes: Notes): Directive[] {
  const directory = configDirectory(main)
  const reading = new Set<string>()
  let includes = 0
  let characters = 0

  function read(file: string, depth: number, from?: Directive): Directive[] {
    const place = from ?? { file }
    if (reading.has(resolve(file))) fail(place, `${file} includes itself`)
    const text = readTextFile(file, from)
    characters += text.length
    if (characters > MAX_TOTAL_CHARACTERS) fail(place, 'the included files come to more than 4 MiB')
    reading.add(resolve(file))
    const directives = expand(parseNginx(text, file), depth)
    reading.delete(resolve(file))
    return directives
  }

  function expand(directives: Directive[], depth: number): Directive[] {
    return directives.flatMap((directive) => {
      if (depth > MAX_DEPTH) fail(directive, `blocks and includes are nested over ${MAX_DEPTH} deep`)
      const { name, args, block } = directive
      if (name !== 'include') return block ? { ...directive, block: expand(block, depth + 1) } : directive
      const [pattern] = args
      if (!pattern || args.length > 1 || block) fail(directive, '"include" takes one file name and ends with ";"')
      const files = filesMatching(pattern, directive)
      if (files.length === 0) notes.add('hazard', directive, `include ${pattern} matches no file`)
      includes += files.length || 1
      if (includes > MAX_INCLUDES) fail(directive, `more than ${MAX_INCLUDES} files are included`)
      return files.flatMap((file) => read(file, depth + 1, directive))
    })
  }

  function filesMatching(pattern: string, from: Directive): string[] {
    const locate = (path: string) => (isAbsolute(path) ? path : join(directory, path))
    const segments = pattern.split('/')
    const first = segments.findIndex((segment) => WILDCARD.test(segment))
    if (first < 0) return [locate(pattern)]
    const glob = segments.slice(first).join('/')
    // Bounds both the directories searched and the matcher's backtracking.
    if (segments.length - first > 3 || glob.split('*').length > 4 || /\*\*|\.\.|[(){}!\\]/.test(glob)) {
      fail(from, 'an "include" pattern may span three directories and hold three "*", with no "**", ".." or brackets')
    }
    const cwd = locate(segments.slice(0, first).join('/') || (first ? '/' : '.'))
    return search(glob, cwd, from)
  }

  return read(main, 0)
}

/** A glob passes over what it cannot open, which here could be "deny" lines in a place that only root may read. */
function search(glob: string, cwd: string, from: Directive): string[] {
  let failure: Error | undefined
  function list(path: string): Dirent[] {
    try {
      return readdirSync(path, { withFileTypes: true }).map((entry) =>
        // As a file, a broken link is reported when it is read.
        existsSync(join(path, entry.name)) ? entry : Object.assign(entry, { isFile: () => true }),
      )
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ENOENT') failure = error as Error
      return []
    }
  }
  const files = globSync(glob, {
    cwd,
    expandDirectories: false,
    fs: { readdirSync: list as typeof readdirSync & typeof list },
  })
  if (failure) fail(from, `cannot search for the files to include: ${failure.message}`)
  return files.sort().map((file) => join(cwd, file))
}
