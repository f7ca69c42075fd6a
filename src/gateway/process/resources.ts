import { closeSync, openSync } from 'node:fs'
import { devNull } from 'node:os'

const CHECK_MS = 250
const QUIET_MS = 10_000

/** Node closes the connections that it has no descriptor for, and tells no one. So this looks for itself. */
export function watchDescriptors(warn: (message: string) => void): () => void {
  let quietUntil = 0
  const timer = setInterval(() => {
    try {
      closeSync(openSync(devNull, 'r'))
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException
      if ((code !== 'EMFILE' && code !== 'ENFILE') || performance.now() < quietUntil) return
      quietUntil = performance.now() + QUIET_MS
      warn(`Out of file descriptors (${code}), so new connections fail. Raise ulimit -n, or lower limits.connections`)
    }
  }, CHECK_MS).unref()
  return () => clearInterval(timer)
}

let lastMemoryBytes = 0

/** Reading it takes a descriptor, so without one this is the last that was read. */
export function memoryBytes(): number {
  try {
    lastMemoryBytes = process.memoryUsage.rss()
  } catch {}
  return lastMemoryBytes
}
