// The TLS files of a configuration, as they are on disk.
import { X509Certificate } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { stat } from 'node:fs/promises'
import type { GatewayConfig, UpstreamTls } from '../../config/types.ts'
import type { Lifecycle } from '../admin/status.ts'

function filesOf({ listen, upstreams }: GatewayConfig, ...kinds: ('cert' | 'key' | 'ca')[]): string[] {
  const sets: Partial<UpstreamTls>[] = [
    ...listen.flatMap(({ tls }) => tls),
    ...Object.values(upstreams).map(({ tls }) => tls),
  ]
  return [...new Set(sets.flatMap((set) => kinds.flatMap((kind) => set[kind] ?? [])))]
}

/** Changes when any of them does. It follows links, which is how certbot and Kubernetes put new files in place. */
export async function stampOf(config: GatewayConfig): Promise<string> {
  const stamps = filesOf(config, 'cert', 'key', 'ca').map((file) =>
    stat(file).then(({ ino, size, ctimeMs }) => `${ino} ${size} ${ctimeMs}`, String),
  )
  return (await Promise.all(stamps)).join()
}

/** Of the certificates that the gateway shows, to clients and to upstreams. */
export const expiriesOf = (config: GatewayConfig): Lifecycle['certificates'] =>
  filesOf(config, 'cert').map((file) => {
    try {
      return { file, expiresAt: Date.parse(new X509Certificate(readFileSync(file)).validTo) }
    } catch (cause) {
      throw new Error(`cannot read the certificate ${file}: ${(cause as Error).message}`, { cause })
    }
  })
