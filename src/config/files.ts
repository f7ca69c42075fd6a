import { resolve } from 'node:path'
import { createSecureContext } from 'node:tls'
import { ConfigError } from './error.ts'
import { readTextFile } from './text-file.ts'
import type { GatewayConfig, UpstreamTls } from './types.ts'
import type { InvalidValue, Path } from './validate.ts'

/** Makes every file path absolute, and reports the TLS files that cannot be used. */
export function* resolveFiles(
  { listen, upstreams, routes }: GatewayConfig,
  directory: string,
): Generator<InvalidValue> {
  for (const [index, { tls }] of listen.entries()) {
    for (const pair of tls) yield* resolvePems(pair, ['listen', index, 'tls'], directory)
  }
  for (const [name, { tls }] of Object.entries(upstreams))
    yield* resolvePems(tls, ['upstreams', name, 'tls'], directory)
  for (const route of routes) {
    const { idempotency, acmeDirectory } = route
    if (acmeDirectory) route.acmeDirectory = resolve(directory, acmeDirectory)
    if (typeof idempotency !== 'object') continue
    idempotency.store = idempotency.store.replace(/^sqlite:(.+)/, (_, file) => `sqlite:${resolve(directory, file)}`)
  }
}

function* resolvePems(files: Partial<UpstreamTls>, path: Path, directory: string): Generator<InvalidValue> {
  const pems: Record<string, string> = {}
  try {
    for (const field of ['cert', 'key', 'ca'] as const) {
      if (!files[field]) continue
      const file = resolve(directory, files[field])
      files[field] = file
      pems[field] = readTextFile(file, { file })
      if (!pems[field].includes('-----BEGIN ')) throw new Error(`${file} is not a PEM file`)
    }
    if (files.cert) createSecureContext(pems)
  } catch (error) {
    yield { path, message: (error instanceof ConfigError && error.problems[0]?.message) || (error as Error).message }
  }
}
