import { Document, isScalar, visit } from 'yaml'
import type { GatewayInput } from './schema.ts'

/** Writes a configuration as a file that reads back the same. */
export function toYaml(input: GatewayInput): string {
  const document = new Document(input, { aliasDuplicateObjects: false })
  visit(document, {
    Scalar(role, node) {
      if (role !== 'key' && typeof node.value === 'string') node.value = node.value.replace(/\$\{/g, '$$$&')
    },
    Seq(_, node) {
      node.flow = node.items.every(isScalar)
    },
  })
  return document.toString({ lineWidth: 0, flowCollectionPadding: false, blockQuote: false })
}
