import { defineConfig } from 'tsdown'

const quiet = { checks: { pluginTimings: false } } as const

export default defineConfig([
  // Each file at the top of src/ is an entry point.
  { entry: ['src/*.ts', '!src/*.test.ts'], platform: 'node', fixedExtension: false, dts: true, ...quiet },
  {
    entry: { browser: 'src/index.ts' },
    platform: 'browser',
    dts: false,
    ...quiet,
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
