import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import pRetry from 'p-retry'
import { findProgram, launch, onFreePort, scratchFolder, terminate } from './programs.ts'

const program = findProgram('haproxy', ['/usr/sbin'])

export const hasHaproxy = () => !!program

/** A real HAProxy. `config` gives its whole file, which must bind 127.0.0.1:`port`. */
export function startHaproxy(config: (port: number) => string) {
  const file = join(scratchFolder('haproxy'), 'haproxy.cfg')
  return onFreePort(async (port) => {
    writeFileSync(file, config(port))
    // It prints nothing once it listens, only a little before.
    const child = await launch('stdbuf', ['-oL', program, '-db', '-V', '-f', file], /as the polling mechanism/)
    await pRetry(() => once(connect(port, '127.0.0.1').end(), 'connect'), { minTimeout: 10 })
    return { url: `http://127.0.0.1:${port}`, stop: () => terminate(child) }
  })
}
