import { availableParallelism } from 'node:os'
import { defineConfig } from 'vitest/config'

const SLOW = ['test/slow/**/*.test.ts', '{src,test}/**/*.slow.test.ts']

// `vitest --mode slow` runs the tests that need a heavy build or a long run, and no others.
export default defineConfig(({ mode }) => {
  const isSlow = mode === 'slow'
  // Only a guard against hangs: no test asserts on speed.
  const timeout = isSlow ? 300_000 : 60_000
  return {
    test: {
      include: isSlow ? SLOW : ['{src,test}/**/*.test.ts', ...SLOW.map((files) => `!${files}`)],
      setupFiles: ['test/support/setup.ts'],
      // Tests spend much of their time waiting for servers.
      maxWorkers: availableParallelism() + 1,
      testTimeout: timeout,
      hookTimeout: timeout,
      execArgv: ['--expose-gc'],
    },
  }
})
