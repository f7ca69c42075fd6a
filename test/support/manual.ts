// The manual's pages, and the samples in them.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { globSync } from 'tinyglobby'

export const root = join(import.meta.dirname, '../..')

export const PAGES = globSync(['*.md', '{docs,examples,deploy}/**/*.md'], { cwd: root }).sort()

export const readPage = (page: string) => readFileSync(join(root, page), 'utf8')

/** Each fenced block, those inside a list included. `where` is its page and line. */
export function samplesOf(page: string) {
  const text = readPage(page)
  return [...text.matchAll(/^( *)```(.*?)\n(.*?)^\1```/gms)].map(({ 1: indent, 2: language, 3: code, index }) => ({
    page,
    where: `${page}:${text.slice(0, index).split('\n').length}`,
    language,
    code: code.replace(new RegExp(`^${indent}`, 'gm'), ''),
  }))
}
