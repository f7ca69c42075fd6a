import { mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { scratchFolder } from './programs.ts'

/** Writes files into a new scratch folder, and returns the path of the first. */
export function writeFiles(files: Record<string, string | Uint8Array>): string {
  const folder = scratchFolder('files')
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true })
    writeFileSync(join(folder, name), content)
  }
  return join(folder, Object.keys(files)[0])
}
