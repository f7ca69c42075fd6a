// Runs every benchmark, or those named, one after another so that none disturbs the next.
import { spawnSync } from 'node:child_process'
import { readdirSync } from 'node:fs'
import { availableParallelism, cpus } from 'node:os'
import { join } from 'node:path'

const SUFFIX = '.bench.js'
const known = readdirSync(import.meta.dirname)
  .filter((file) => file.endsWith(SUFFIX))
  .map((file) => file.slice(0, -SUFFIX.length))
const asked = process.argv.slice(2)
const unknown = asked.find((name) => !known.includes(name))
if (unknown) {
  console.error(`No benchmark is named ${unknown}. Known: ${known.join(', ')}`)
  process.exit(2)
}

console.log(`Node ${process.version}, ${availableParallelism()} cores of ${cpus()[0].model}`)
for (const name of asked.length > 0 ? asked : known) {
  console.log(`\n# ${name}\n`)
  const { status } = spawnSync(process.execPath, [join(import.meta.dirname, name + SUFFIX)], { stdio: 'inherit' })
  if (status !== 0) process.exitCode = 1
}
