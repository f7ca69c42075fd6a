// After changing the schema or the comments in types.ts: UPDATE_SCHEMA=1 npx vitest run json-schema && npm run format
import { readFileSync, writeFileSync } from 'node:fs'
import { toJsonSchema } from '@valibot/to-json-schema'
import Ajv from 'ajv'
import ts from 'typescript'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { writeFiles } from '../../test/support/files.ts'
import { loadConfig } from './load.ts'
import { gatewaySchema } from './schema.ts'

const SHIPPED = new URL('../../gateway.schema.json', import.meta.url)
const read = (path: string | URL) => readFileSync(new URL(path, import.meta.url), 'utf8')

/** For each interface in types.ts, the comments on its fields. */
const comments = ts
  .createSourceFile('types.ts', read('types.ts'), ts.ScriptTarget.Latest, true)
  .statements.filter(ts.isInterfaceDeclaration)
  .map(({ members }) => Object.fromEntries(members.map((member) => [member.name.getText(), member.jsDoc?.[0].comment])))

/** Gives an object's properties the comments of the interfaces that it mostly consists of. */
function forEditors(key: string, node) {
  // A value that reads the environment would fail any pattern.
  if (key === 'pattern') return undefined
  for (const fields of node?.properties ? comments : []) {
    const shared = Object.keys(fields).filter((name) => name in node.properties)
    if (shared.length < 0.75 * Object.keys(fields).length) continue
    for (const name of shared) node.properties[name] = { description: fields[name], ...node.properties[name] }
  }
  return node
}

test('the shipped JSON Schema is current', () => {
  const schema = toJsonSchema(gatewaySchema, { typeMode: 'input', errorMode: 'ignore' })
  const generated = JSON.stringify({ title: 'stormless gateway', ...schema }, forEditors)
  if (process.env.UPDATE_SCHEMA) writeFileSync(SHIPPED, generated)
  expect(JSON.parse(read(SHIPPED))).toEqual(JSON.parse(generated))
})

const accepts = (text: string) => new Ajv({ strict: false }).validate(JSON.parse(read(SHIPPED)), parse(text))

test('it accepts every example in the manual, as the loader does', () => {
  const pages = read('../../docs/config.md') + read('../../docs/reference/config.md')
  const examples = [...pages.matchAll(/```yaml\n(.*?)```/gs)].map(([, text]) => text)
  expect(examples.length).toBeGreaterThan(2)
  for (const text of examples) {
    expect(accepts(text), text).toBe(true)
    const env = { ORDERS_URL: 'http://orders:8080', ORDERS_TOKEN: 't', DATABASE_URL: 'postgres://db/keys' }
    const load = () => loadConfig(writeFiles({ 'gateway.yaml': text }), { env })
    if (text.includes('cert:')) expect(load).toThrow(/^(.*: cannot read .*\n?)+$/)
    else load()
  }
})

test('it refuses misspelt keys and wrong kinds', () => {
  expect(accepts('routes: [{ path: /, respond: close }]')).toBe(true)
  expect(accepts('routes: [{ paht: /, respond: close }]')).toBe(false)
  expect(accepts('routes: [{ path: /, respond: close, layer: top }]')).toBe(false)
  expect(accepts('routes: [{ path: /, respond: close }]\nupstreams: { a: { server: b } }')).toBe(false)
})
