// What an import adds to a browser bundle: built by esbuild, minified, gzipped at level 9.
import { gzipSync } from 'node:zlib'
import { build } from 'esbuild'
import { printTable } from './support/measure.js'

const imports = [
  "{ retry } from 'stormless'",
  "{ createFetch } from 'stormless'",
  "{ default } from 'ky'",
  "{ default } from 'p-retry'",
  "{ wrap, retry, circuitBreaker, timeout, handleAll, ConsecutiveBreaker, ExponentialBackoff } from 'cockatiel'",
]

const rows = []
for (const names of imports) {
  const { outputFiles } = await build({
    stdin: { contents: `export ${names}`, resolveDir: import.meta.dirname },
    bundle: true,
    minify: true,
    format: 'esm',
    write: false,
  })
  rows.push({ import: names, kB: (gzipSync(outputFiles[0].contents, { level: 9 }).length / 1000).toFixed(2) })
}
printTable('Minified and gzipped', rows)
