import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { findProgram, isInstalled, launch, onFreePort, scratchFolder, terminate } from './programs.ts'

const program = findProgram('nginx', ['/usr/sbin'])

export const hasNginx = () => isInstalled(program, 'nginx', 'apt install nginx, or brew install nginx')

/**
 * A real nginx in one process. `http` gives the inside of its `http` block, which must listen on 127.0.0.1:`port`.
 *
 * @example await startNginx((port) => `server { listen 127.0.0.1:${port}; return 204; }`)
 */
export async function startNginx(http: (port: number) => string | Promise<string>) {
  const folder = scratchFolder('nginx')
  const file = join(folder, 'nginx.conf')
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${kind};`)
  const { port, child } = await onFreePort(async (port) => {
    writeFileSync(
      file,
      `daemon off; master_process off; pid nginx.pid; error_log stderr notice;
      events { worker_connections 4096; }
      http { access_log off; error_log stderr crit; ${temporary.join(' ')}
      ${await http(port)}
      }`,
    )
    // It logs its version once its sockets are listening.
    return { port, child: await launch(program, ['-p', folder, '-c', file], /\[notice\].* nginx\/\d/) }
  })

  return {
    port,
    url: `http://127.0.0.1:${port}`,
    pid: child.pid,
    stop: () => terminate(child),
  }
}
