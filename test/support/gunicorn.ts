// A real gunicorn with a readiness endpoint, which can be deployed again on its port. It echoes a request's body.
import type { ChildProcess } from 'node:child_process'
import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { findProgram, isInstalled, launch, onFreePort, scratchFolder, terminate } from './programs.ts'

const program = findProgram('gunicorn')

export const hasGunicorn = () => isInstalled(program, 'gunicorn', 'apt install gunicorn')

export const startGunicorn = (...options: string[]) =>
  onFreePort(async (port) => {
    const file = join(scratchFolder('gunicorn'), 'ready')
    const env = { ...process.env, PYTHONDONTWRITEBYTECODE: '1', READY_FILE: file }
    const args = ['-b', `127.0.0.1:${port}`, '--pythonpath', import.meta.dirname, ...options, 'deployed_app']
    const boot = () => launch(program, args, /Booting worker/, { env })
    const release = () => writeFileSync(file, '')
    release()
    let child: ChildProcess = await boot()
    const url = `http://127.0.0.1:${port}`
    await fetch(`${url}/ready`)
    return {
      url,
      /** The `X-Master` of its answers. */
      master: () => String(child.pid),
      /** It fails `/ready` from now on, and still serves. */
      drain: () => rmSync(file),
      /** Afterwards it accepts connections, but answers none until `release`. */
      async restart() {
        await terminate(child, 'SIGTERM')
        child = await boot()
      },
      release,
      stop: () => terminate(child, 'SIGINT'),
    }
  })
