import { hash } from 'node:crypto'
import type { Affinity } from '../../engine/replica.ts'
import { compileTemplate } from '../routing/variables.ts'
import type { Inbound } from '../server/inbound.ts'

/** A request whose key is empty has none, and is balanced as usual. */
export function compileAffinity(template: string): (request: Inbound) => Affinity | undefined {
  const keyOf = compileTemplate(template)
  return (request) => {
    const key = keyOf(request)
    return key ? affinityOf(key) : undefined
  }
}

/**
 * Weighted rendezvous hashing. A score depends only on the key and on that one replica, so all gateways agree, and a
 * replica that comes or goes moves no key but its own.
 */
export const affinityOf =
  (key: string): Affinity =>
  ({ name, weight }) => {
    const draw = hash('sha256', `${name}\n${key}`, 'buffer').readUInt32BE() / 2 ** 32
    return weight / -Math.log(draw)
  }
