// Checks each sample in the manual, and in the last release's, with the program that would read it. Follows the links.
import { spawnSync } from 'node:child_process'
import { existsSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { loadSync } from '@grpc/proto-loader'
import { Command } from 'commander'
import ts from 'typescript'
import { expect, onTestFinished, test, vi } from 'vitest'
import { parse } from 'yaml'
import { COMMANDS } from '../src/cli/program.ts'
import { loadConfig, parseConfig } from '../src/config/load.ts'
import { parseScenario } from '../src/lab/simulator/scenario.ts'
import { writeFiles } from './support/files.ts'
import { PAGES, readPage, root, samplesOf } from './support/manual.ts'

const RELEASED = 'test/fixtures/samples-0.1.0.md'
const samples = [...PAGES, RELEASED].flatMap(samplesOf)
const written = (...languages) => samples.filter(({ language }) => languages.includes(language))
const manifest = JSON.parse(readPage('package.json'))

/** Each public name, and its entry point. Of several that export one name, the first in package.json stands for all. */
const publicNames = new Map<string, string>()
for (const path of Object.keys(manifest.exports).filter((path) => !path.endsWith('.json'))) {
  const entry = join('stormless', path)
  for (const name of Object.keys(await import(entry))) if (!publicNames.has(name)) publicNames.set(name, entry)
}

test('no sample is in a language that goes unchecked', () => {
  const known = written('ts', 'js', 'yaml', 'nginx', 'sh', 'proto', 'text', 'http', '')
  expect(samples.filter((sample) => !known.includes(sample))).toEqual([])
})

test('the manual names all that each entry point exports', () => {
  const words = new Set(PAGES.filter((page) => page.startsWith('docs/')).flatMap((page) => readPage(page).split(/\W+/)))
  expect([...publicNames.keys()].filter((name) => !words.has(name))).toEqual([])
})

// A sample may use the reader's own names, such as `pool` or `order`, without declaring them.
const UNDECLARED_NAME = [2304, 2552, 2582, 2867, 18004]

const parsedFiles = new Map<string, ts.SourceFile>()

// Two programs, since what one sample declares globally holds for all in its program.
test.each([
  ['the manual', PAGES],
  ['the last release', [RELEASED]],
])('every sample of %s compiles', (_, pages) => {
  const files = new Map<string, string>()
  for (const { where, code } of written('ts', 'js').filter(({ page }) => pages.includes(page))) {
    const usesExpress = code.includes('req.idempotency') && !code.includes('const app')
    const app = usesExpress ? "declare const app: import('express').Express" : ''
    // What a proto file holds has no type until it is loaded.
    const typed = code.replace('grpc.loadPackageDefinition', '<any>$&')
    files.set(join(root, `${where}.ts`), `${typed}\n${app}\nexport {}`)
  }
  expect(files.size).toBeGreaterThan(20)
  // Our own names are checked even where a sample leaves its import to an earlier one.
  const globals = [
    "declare module 'http' { interface IncomingMessage { user: { id: string }; ctx: any } }",
    'interface RequestInit { idempotencyKey?: string | boolean; idempotent?: boolean }',
    ...[...publicNames].map(([name, entry]) => `declare const ${name}: typeof import('${entry}').${name}`),
  ]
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
  const { getSourceFile } = host
  host.getSourceFile = (file, version) => {
    if (!parsedFiles.has(file)) parsedFiles.set(file, getSourceFile(file, version))
    return parsedFiles.get(file)
  }
  const errors = ts
    .getPreEmitDiagnostics(ts.createProgram([...files.keys()], options, host))
    .filter(({ code }) => !UNDECLARED_NAME.includes(code))
  expect(ts.formatDiagnostics(errors, host)).toBe('')
})

test('every gateway file and scenario loads', () => {
  // The samples of config.md need variables and files, and have a test beside the schema.
  const files = written('yaml').filter(({ page }) => !page.endsWith('/config.md'))
  expect(files.length).toBeGreaterThan(5)
  for (const { where, code } of files) {
    const data = parse(code)
    if (code.startsWith('# prometheus')) continue
    const load = data.services ? parseScenario : parseConfig
    const input = data.services ? data : { routes: [{ path: '/', respond: 'close' }], ...data }
    expect(() => load(input), where).not.toThrow()
  }
})

test('every proto file loads', () => {
  expect(written('proto').length).toBeGreaterThan(0)
  for (const { where, code } of written('proto')) {
    expect(() => loadSync(writeFiles({ 'sample.proto': code })), where).not.toThrow()
  }
})

test('every nginx file loads', () => {
  expect(written('nginx').length).toBeGreaterThan(0)
  for (const { where, code } of written('nginx')) {
    expect(() => loadConfig(writeFiles({ 'nginx.conf': code })), where).not.toThrow()
  }
})

/** The words of each command in a script, without its comment and its redirection. */
function commandsIn(script: string): string[][] {
  const commands = [[]]
  const tokens = /#.*|\d?>+ *\S+|([\n;&|]+)|((?:'[^']*'|"[^"]*"|[^\s'";&|])+)/g
  for (const [, separator, word] of script.replaceAll('\\\n', '').matchAll(tokens)) {
    if (separator) commands.push([])
    if (word) commands.at(-1).push(word.replace(/(['"])(.*?)\1/g, '$2'))
  }
  return commands
}

/** The real commands, which here parse their arguments and do nothing. */
async function idleProgram() {
  const program = new Command('stormless')
  for (const load of COMMANDS.values()) program.addCommand(await load())
  const idle = (command) => {
    command.exitOverride()
    if (command.commands.length === 0) command.action(() => {})
    command.commands.forEach(idle)
  }
  idle(program)
  return program
}

test('every shell sample is valid, and so are its arguments to stormless, npm run and node', async () => {
  const program = await idleProgram()
  onTestFinished(() => void vi.unstubAllEnvs())
  let parsed = 0
  for (const { where, code } of written('sh')) {
    expect(spawnSync('bash', ['-n'], { input: code, encoding: 'utf8' }).stderr, where).toBe('')
    vi.unstubAllEnvs()
    for (const words of commandsIn(code)) {
      while (/^(export$|npx$|sudo$|\w+=)/.test(words[0] ?? '')) {
        const [, name, value] = /^(\w+)=(.*)/.exec(words.shift()) ?? []
        if (name) vi.stubEnv(name, value)
      }
      const [command, ...args] = words
      if (command === 'npm' && args[0] === 'run') expect(Object.keys(manifest.scripts), where).toContain(args[1])
      if (command === 'node' && args[0].includes('/')) expect(existsSync(join(root, args[0])), where).toBe(true)
      if (command !== 'stormless') continue
      expect(() => program.parse(args, { from: 'user' }), where).not.toThrow()
      parsed++
    }
  }
  expect(parsed).toBeGreaterThan(20)
})

test('every link leads to a file, and to a heading in it', () => {
  const slugs = (file) =>
    [...readFileSync(file, 'utf8').matchAll(/^#+ (.*)$/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    )
  const broken = PAGES.flatMap((page) =>
    [...readPage(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)]
      .filter(([, path, heading]) => {
        const file = join(root, path ? join(dirname(page), path) : page)
        return !existsSync(file) || (heading && !slugs(file).includes(heading))
      })
      .map(([link]) => `${page}: ${link}`),
  )
  expect(broken).toEqual([])
})
