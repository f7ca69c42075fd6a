import { execFileSync } from 'node:child_process'
import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { scratchFolder } from './processes.js'

const COMMIT = '8eed388'
const root = join(import.meta.dirname, '../..')

/** The `dist` folder of version 0.1.0, built from this repository's history. RELEASED_DIST names one already built. */
export function releasedDist() {
  if (process.env.RELEASED_DIST) return process.env.RELEASED_DIST
  const folder = scratchFolder('released')
  const input = execFileSync('git', ['archive', COMMIT], { cwd: root, maxBuffer: 2 ** 28 })
  execFileSync('tar', ['-x'], { cwd: folder, input })
  symlinkSync(join(root, 'node_modules'), join(folder, 'node_modules'))
  execFileSync(join(root, 'node_modules/.bin/tsdown'), ['--no-dts', '--log-level', 'error'], { cwd: folder })
  process.env.RELEASED_DIST = join(folder, 'dist')
  return process.env.RELEASED_DIST
}
