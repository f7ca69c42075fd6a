import { beforeAll } from 'vitest'
import { cleanUp } from './programs.ts'

// Vitest ends its workers with a signal, so no exit listener runs. A teardown that is set first runs last.
beforeAll(() => cleanUp)
