// Type-checks the samples in the manual against the built package, and follows its links.
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import ts from 'typescript'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { parseConfig } from '../src/config/load.ts'
import { parseScenario } from '../src/lab/simulator/scenario.ts'

const root = join(import.meta.dirname, '..')
const pages = ['README.md', 'CONTRIBUTING.md', ...readdirSync(join(root, 'docs')).map((name) => `docs/${name}`)]
  .filter((page) => page.endsWith('.md'))
  .map((page) => ({ page, text: readFileSync(join(root, page), 'utf8') }))

// A sample may use the reader's own names, such as `pool` or `order`, without declaring them.
const UNDECLARED_NAME = [2304, 2552, 2582, 2867, 18004]

test('every sample compiles', async () => {
  const entries = ['stormless', 'stormless/node', 'stormless/stores', 'stormless/testing', 'stormless/log']
  const files = new Map<string, string>()
  for (const { page, text } of pages) {
    for (const [index, [, code]] of [...text.matchAll(/^```(?:ts|js)\n(.*?)^```/gms)].entries()) {
      const app = code.includes('req.idempotency') ? "declare const app: import('express').Express" : ''
      files.set(join(root, `${page}.${index}.ts`), `${code}\n${app}\nexport {}`)
    }
  }
  expect(files.size).toBeGreaterThan(20)
  // Our own names are checked even where a sample leaves its import to an earlier one.
  const globals = [
    "declare module 'http' { interface IncomingMessage { user: { id: string }; ctx: any } }",
    'interface RequestInit { idempotencyKey?: string | boolean }',
  ]
  for (const entry of entries) {
    for (const name of Object.keys(await import(entry)))
      globals.push(`declare const ${name}: typeof import('${entry}').${name}`)
  }
  files.set(join(root, 'public-names.d.ts'), globals.join('\n'))

  const options = {
    module: ts.ModuleKind.NodeNext,
    target: ts.ScriptTarget.ES2023,
    strictNullChecks: true,
    experimentalDecorators: true,
    skipLibCheck: true,
  }
  const host = ts.createCompilerHost(options)
  host.readFile = (file) => files.get(file) ?? ts.sys.readFile(file)
  const errors = ts
    .getPreEmitDiagnostics(ts.createProgram([...files.keys()], options, host))
    .filter(({ code }) => !UNDECLARED_NAME.includes(code))
  expect(ts.formatDiagnostics(errors, host)).toBe('')
})

test('every gateway file and scenario loads', () => {
  // The samples of config.md need variables and files, and have a test beside the schema.
  const samples = pages
    .filter(({ page }) => page !== 'docs/config.md')
    .flatMap(({ text }) => [...text.matchAll(/^```yaml\n(?!# prometheus)(.*?)^```/gms)].map(([, yaml]) => parse(yaml)))
  expect(samples.length).toBeGreaterThan(5)
  for (const sample of samples) {
    if (sample.services) parseScenario(sample)
    else parseConfig({ routes: [{ path: '/', respond: 'close' }], ...sample })
  }
})

test('every link leads to a file, and to a heading in it', () => {
  const slugs = (file) =>
    [...readFileSync(file, 'utf8').matchAll(/^#+ (.*)$/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    )
  const broken = pages.flatMap(({ page, text }) =>
    [...text.matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)]
      .filter(([, path, heading]) => {
        const file = join(root, path ? join(dirname(page), path) : page)
        return !existsSync(file) || (heading && !slugs(file).includes(heading))
      })
      .map(([link]) => `${page}: ${link}`),
  )
  expect(broken).toEqual([])
})
