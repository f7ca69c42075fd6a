import { X509Certificate } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { createSecureContext, type SecureContext, type SecureContextOptions } from 'node:tls'
import type { ListenerConfig } from '../../config/types.ts'

export interface Certificates {
  /** For a client that names no host, or one that no certificate covers. */
  readonly fallback: SecureContextOptions
  forName(name: string): SecureContext | undefined
}

/** Reads and checks a listener's certificates. A plain listener has none. */
export function readCertificates({ tls, minTls }: ListenerConfig): Certificates | undefined {
  const pairs = tls.map((files) => {
    try {
      const options = { cert: readFileSync(files.cert), key: readFileSync(files.key), minVersion: minTls }
      return { options, context: createSecureContext(options), certificate: new X509Certificate(options.cert) }
    } catch (cause) {
      throw new Error(`cannot use ${files.cert} with ${files.key}: ${(cause as Error).message}`, { cause })
    }
  })
  const [first] = pairs
  if (!first) return undefined
  return {
    fallback: first.options,
    forName: (name) => pairs.find(({ certificate }) => certificate.checkHost(name))?.context,
  }
}
