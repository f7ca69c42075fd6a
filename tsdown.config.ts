import { fileURLToPath } from 'node:url'
import { defineConfig } from 'tsdown'

export default defineConfig([
  // Each file at the top of src/ is an entry point.
  { entry: ['src/*.ts', '!src/*.test.ts'], platform: 'node', fixedExtension: false, dts: true },
  {
    entry: { browser: 'src/index.ts' },
    platform: 'browser',
    dts: false,
    alias: { './platform.ts': fileURLToPath(new URL('src/core/platform.browser.ts', import.meta.url)) },
  },
])
