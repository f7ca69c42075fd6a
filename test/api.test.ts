// The public API, as its declarations spell it. After a change that you meant: npx vitest run test/api.test.ts -u
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import ts from 'typescript'
import { expect, test } from 'vitest'

const root = join(import.meta.dirname, '..')
const { exports } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'))
const entries = Object.keys(exports)
  .filter((path) => !path.endsWith('.json'))
  .map((path) => [join('stormless', path), join(root, 'src', path === '.' ? 'index.ts' : `${path}.ts`)])

const { config } = ts.readConfigFile(join(root, 'tsconfig.json'), ts.sys.readFile)
const { options } = ts.parseJsonConfigFileContent(config, ts.sys, root)
const program = ts.createProgram(
  entries.map(([, file]) => file),
  options,
)
const checker = program.getTypeChecker()
const { NoTruncation, InTypeAlias, UseAliasDefinedOutsideCurrentScope } = ts.TypeFormatFlags

/** A union's members are sorted, since the compiler's order depends on which it happened to meet first. */
function spell(type, flags = 0) {
  const text = checker.typeToString(type, undefined, NoTruncation | UseAliasDefinedOutsideCurrentScope | flags)
  return text.replace(/"[^"]*"( \| "[^"]*")+/g, (union) => union.split(' | ').sort().join(' | '))
}

const isOurs = ({ declarations = [] }) =>
  declarations.some((node) => !node.getSourceFile().fileName.includes('node_modules'))
const isPublic = ({ name, valueDeclaration }) =>
  !name.startsWith('#') &&
  !(valueDeclaration && ts.getCombinedModifierFlags(valueDeclaration) & ts.ModifierFlags.NonPublicAccessibilityModifier)

function describeExport(exported) {
  const symbol = exported.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(exported) : exported
  if (!(symbol.flags & ts.SymbolFlags.Type)) return [`${exported.name}: ${spell(checker.getTypeOfSymbol(symbol))}`]
  const type = checker.getDeclaredTypeOfSymbol(symbol)
  if (symbol.flags & ts.SymbolFlags.TypeAlias) return [`type ${exported.name} = ${spell(type, InTypeAlias)}`]
  const signatures = [...checker.getTypeOfSymbol(symbol).getConstructSignatures(), ...type.getCallSignatures()]
  const members = type
    .getProperties()
    .filter((member) => isOurs(member) && isPublic(member))
    .map((member) => {
      const mark = member.flags & ts.SymbolFlags.Optional ? '?' : ''
      return `  ${member.name}${mark}: ${spell(checker.getTypeOfSymbol(member))}`
    })
  return [
    `${symbol.flags & ts.SymbolFlags.Class ? 'class' : 'interface'} ${exported.name}`,
    ...signatures.map((signature) => `  ${checker.signatureToString(signature, undefined, NoTruncation)}`),
    ...members.sort(),
  ]
}

test('the public API is the one in the snapshot', async () => {
  const lines = entries.flatMap(([name, file]) => {
    const exported = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file)))
    return [`# ${name}`, ...exported.sort((a, b) => (a.name < b.name ? -1 : 1)).flatMap(describeExport), '']
  })
  await expect(lines.join('\n')).toMatchFileSnapshot('fixtures/public-api.txt')
})
