// The shape of the source: which way imports point, and that one name means one thing.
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

const root = join(import.meta.dirname, '../src')
const files = readdirSync(root, { recursive: true }).filter((file) => /(?<!\.test)\.ts$/.test(file))
const textOf = (file) => readFileSync(join(root, file), 'utf8')
const folderOf = (file) => file.split(sep)[0]
const layerOf = (file) => LAYERS.findIndex((row) => row.includes(folderOf(file)))

/** What each file imports, types included: files by their path, packages by their name. */
const imports = new Map(
  files.map((file) => [
    file,
    ts
      .preProcessFile(textOf(file))
      .importedFiles.map(({ fileName }) => (fileName.startsWith('.') ? join(dirname(file), fileName) : fileName)),
  ]),
)

function circlesIn(graph) {
  const circles = []
  const done = new Set()
  const visit = (file, path) => {
    if (path.includes(file)) return circles.push([...path.slice(path.indexOf(file)), file].join(' → '))
    if (done.has(file)) return
    for (const target of graph.get(file) ?? []) visit(target, [...path, file])
    done.add(file)
  }
  for (const file of graph.keys()) visit(file, [])
  return circles
}

test('a folder imports only from those above it', () => {
  const pairs = [...imports].flatMap(([file, targets]) => targets.map((target) => [file, target]))
  const backwards = pairs.filter(
    ([file, target]) =>
      file.includes(sep) &&
      imports.has(target) &&
      folderOf(target) !== folderOf(file) &&
      !(layerOf(target) >= 0 && layerOf(target) < layerOf(file)),
  )
  expect(pairs.length).toBeGreaterThan(100)
  expect(backwards).toEqual([])
})

test('no files import each other in a circle, even for types', () => {
  expect(circlesIn(new Map(Object.entries({ a: ['b'], b: ['c'], c: ['b'] })))).toEqual(['b → c → b'])
  expect(circlesIn(imports)).toEqual([])
})

test('importing `stormless` loads no third-party module', () => {
  const loaded = new Set(['index.ts'])
  for (const file of loaded) for (const target of imports.get(file) ?? []) loaded.add(target)
  expect(loaded.size).toBeGreaterThan(20)
  expect([...loaded].filter((name) => !imports.has(name) && !name.startsWith('node:'))).toEqual([])
})

test('no type name is declared twice', () => {
  const declarations = files.flatMap((file) =>
    [...textOf(file).matchAll(/^(?:export )?(?:abstract )?(?:class|interface|type) (\w+)/gm)].map(([, name]) => ({
      name,
      file,
    })),
  )
  const isRepeated = (one) => declarations.some((other) => other !== one && other.name === one.name)
  expect(declarations.filter(isRepeated).map(({ name, file }) => `${name} in ${file}`)).toEqual([])
})
