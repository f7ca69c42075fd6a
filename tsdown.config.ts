import { defineConfig } from 'tsdown'

export default defineConfig([
  // Each file at the top of src/ is an entry point.
  { entry: ['src/*.ts', '!src/*.test.ts'], platform: 'node', fixedExtension: false, dts: true, logLevel: 'warn' },
  {
    entry: { browser: 'src/index.ts' },
    platform: 'browser',
    dts: false,
    logLevel: 'warn',
    plugins: [
      {
        name: 'browser-platform',
        resolveId(source, importer) {
          if (source.endsWith('/platform.ts')) return this.resolve(source.replace(/\.ts$/, '.browser.ts'), importer)
        },
      },
    ],
  },
])
