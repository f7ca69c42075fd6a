// Imports point toward core/. Biome checks that they form no cycle.
import { readdirSync, readFileSync } from 'node:fs'
import { dirname, join, sep } from 'node:path'
import ts from 'typescript'
import { expect, test } from 'vitest'

/** A folder may import only from the rows above its own. */
const LAYERS = [
  ['base', 'charts'],
  ['limits'],
  ['scope'],
  ['engine'],
  ['failures'],
  ['http'],
  ['clients', 'guard', 'telemetry'],
  ['sql'],
  ['idempotency'],
  ['stores'],
  ['frameworks', 'config'],
  ['gateway'],
  ['lab'],
  ['cli'],
]
const WITHOUT_DEPENDENCIES = ['base', 'limits', 'scope', 'engine', 'failures', 'http', 'guard']

const root = join(import.meta.dirname, '../src')
const folderOf = (file) => file.split(sep)[0]
const layerOf = (file) => LAYERS.findIndex((row) => row.includes(folderOf(file)))
const imports = readdirSync(root, { recursive: true })
  .filter((file) => file.includes(sep) && /(?<!\.test)\.ts$/.test(file))
  .flatMap((file) =>
    ts.preProcessFile(readFileSync(join(root, file), 'utf8')).importedFiles.map(({ fileName }) => [file, fileName]),
  )

test('every import points toward core', () => {
  const backwards = imports.filter(([file, specifier]) => {
    if (!specifier.startsWith('.') || !specifier.endsWith('.ts')) return false
    const target = join(dirname(file), specifier)
    return folderOf(target) !== folderOf(file) && !(layerOf(target) >= 0 && layerOf(target) < layerOf(file))
  })
  expect(imports.length).toBeGreaterThan(100)
  expect(backwards).toEqual([])
})

test('the library loads no third-party module', () => {
  const outside = imports.filter(
    ([file, specifier]) => WITHOUT_DEPENDENCIES.includes(folderOf(file)) && !/^(\.|node:)/.test(specifier),
  )
  expect(outside).toEqual([])
})
