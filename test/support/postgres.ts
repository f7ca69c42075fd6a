import { execFile } from 'node:child_process'
import { existsSync, readdirSync, realpathSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { findProgram, isInstalled, launch, onFreePort, ordinaryUser, scratchFolder, terminate } from './programs.ts'

const DEBIAN_HOME = '/usr/lib/postgresql'
const debianFolders = existsSync(DEBIAN_HOME) ? readdirSync(DEBIAN_HOME).map((v) => join(DEBIAN_HOME, v, 'bin')) : []
const initdb = findProgram('initdb', debianFolders.reverse())
const pgbouncer = findProgram('pgbouncer', ['/usr/sbin'])

export const hasPostgres = () => isInstalled(initdb, 'PostgreSQL', 'apt install postgresql, or brew install postgresql')
export const hasPgBouncer = () =>
  hasPostgres() && isInstalled(pgbouncer, 'PgBouncer', 'apt install pgbouncer, or brew install pgbouncer')

const urlOf = (port: number) => `postgres://postgres@127.0.0.1:${port}/postgres`

/**
 * A new, empty PostgreSQL on loopback. Without `fsync` it still survives a killed process, though not a power cut.
 *
 * @example
 * describe.skipIf(!hasPostgres())('orders', () => {
 *   beforeAll(async () => {
 *     const postgres = await startPostgres()
 *     pool = new pg.Pool({ connectionString: postgres.url })
 *     return () => pool.end().then(postgres.stop)
 *   })
 * })
 */
export async function startPostgres({ fsync = false } = {}) {
  const folder = scratchFolder('postgres')
  const options = { ...ordinaryUser(), cwd: folder, env: { ...process.env, LC_ALL: 'C' } }
  await promisify(execFile)(initdb, ['-D', folder, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '-N'], options)

  const program = join(dirname(realpathSync(initdb)), 'postgres')
  const run = (port: number) => {
    const args = ['-D', folder, '-h', '127.0.0.1', '-p', `${port}`, '-k', '', '-c', `fsync=${fsync}`]
    return launch(program, args, /ready to accept connections/, options)
  }
  let { port, child } = await onFreePort(async (port) => ({ port, child: await run(port) }))

  return {
    port,
    url: urlOf(port),
    /** SIGKILL. The server's backends exit on their own when they notice. */
    kill: () => terminate(child),
    /** Starts it again on the same port and data. */
    async restart() {
      for (let tries = 1; ; tries++) {
        try {
          child = await run(port)
          return
        } catch (error) {
          // The killed server's backends hold its shared memory until they have exited.
          if (tries === 300 || !/in use/.test(String(error))) throw error
          await sleep(100)
        }
      }
    },
    async stop() {
      // A pool's `end()` resolves before its connections have closed; a harsher signal would make them emit errors.
      const impatient = setTimeout(() => child.kill('SIGQUIT'), 2000)
      await terminate(child, 'SIGTERM')
      clearTimeout(impatient)
      rmSync(folder, { recursive: true, force: true })
    },
  }
}

/** PgBouncer in transaction mode. It wipes the session after each transaction, so any reliance on one shows. */
export async function startPgBouncer(postgres: { port: number }, settings = '') {
  const folder = scratchFolder('pgbouncer')
  const file = join(folder, 'pgbouncer.ini')
  const { port, child } = await onFreePort(async (port) => {
    writeFileSync(
      file,
      `[databases]
postgres = host=127.0.0.1 port=${postgres.port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_reset_query_always = 1
${settings}
`,
      { mode: 0o644 },
    )
    return { port, child: await launch(pgbouncer, [file], /process up/, { ...ordinaryUser(), cwd: folder }) }
  })
  return {
    url: urlOf(port),
    stop: () => terminate(child),
  }
}
