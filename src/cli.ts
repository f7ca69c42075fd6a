#!/usr/bin/env node
import { isWorker } from './gateway/process/mark.ts'

// A gateway's worker is told its configuration, so it loads no command and no reader of files.
if (isWorker()) (await import('./gateway/process/worker.ts')).serveAsWorker()
else await (await import('./cli/program.ts')).runProgram(new URL('../package.json', import.meta.url))
