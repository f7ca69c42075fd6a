import { defineConfig } from 'tsdown'

const quiet = { checks: { pluginTimings: false, legacyCjs: false } } as const
const forNode = { platform: 'node', fixedExtension: false, dts: true, ...quiet } as const
// Each file at the top of src/ is an entry point.
const entries = ['src/*.ts', '!src/*.test.ts']

export default defineConfig([
  { entry: entries, ...forNode },
  // For Jest, and whatever else cannot require() an ES module. Node itself takes the other build, by `module-sync`.
  {
    entry: [...entries, '!src/cli.ts'],
    format: 'cjs',
    ...forNode,
    // It is published only as an ES module, so this build carries a copy, with its licence.
    deps: { alwaysBundle: ['strip-json-comments'], onlyBundle: ['strip-json-comments'] },
    copy: { from: 'node_modules/strip-json-comments/license', rename: 'strip-json-comments.license' },
    // Otherwise the bundler keeps its helpers in one entry point, which all the others then load.
    outputOptions: { codeSplitting: { groups: [{ name: 'runtime', test: /rolldown.runtime/ }] } },
  },
  {
    entry: { browser: 'src/index.ts' },
    platform: 'browser',
    format: ['esm', 'cjs'],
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
