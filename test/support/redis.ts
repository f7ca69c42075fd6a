import { execFile } from 'node:child_process'
import { rmSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { findProgram, freePort, isInstalled, launch, onFreePort, scratchFolder, terminate } from './programs.ts'

const programs = { redis: findProgram('redis-server'), valkey: findProgram('valkey-server') }

export const hasRedis = () => isInstalled(programs.redis, 'Redis', 'apt install redis-server, or brew install redis')
export const hasValkey = () =>
  isInstalled(programs.valkey, 'Valkey', 'brew install valkey, or conda install -c conda-forge valkey-server')

/** A new, empty Redis or Valkey on loopback, that syncs every write to disk. Later `args` override earlier ones. */
export async function startRedis({ flavour = 'redis' as keyof typeof programs, args = [] as string[] } = {}) {
  const folder = scratchFolder(flavour)
  const durable = ['--appendonly', 'yes', '--appendfsync', 'always']
  const settings = ['--bind', '127.0.0.1', '--dir', folder, '--save', '', ...durable, ...args]
  const run = (port: number) =>
    launch(programs[flavour], ['--port', `${port}`, ...settings], /Ready to accept connections/)
  let { port, child } = await onFreePort(async (port) => ({ port, child: await run(port) }))

  return {
    port,
    url: `redis://127.0.0.1:${port}`,
    async command(...words: (string | number)[]) {
      const cli = join(dirname(programs[flavour]), `${flavour}-cli`)
      return (await promisify(execFile)(cli, ['-h', '127.0.0.1', '-p', port, ...words].map(String))).stdout.trim()
    },
    /** SIGKILL. */
    kill: () => terminate(child),
    /** Starts it again on the same port and data. */
    async restart() {
      child = await run(port)
    },
    async stop() {
      await terminate(child)
      rmSync(folder, { recursive: true, force: true })
    },
  }
}

const SLOT_RANGES = [
  [0, 5460],
  [5461, 10922],
  [10923, 16383],
]

/** A Redis Cluster of three primaries. */
export async function startRedisCluster() {
  const nodes = await Promise.all(
    SLOT_RANGES.map(async (slots) => {
      const busPort = await freePort()
      const node = await startRedis({ args: ['--cluster-enabled', 'yes', '--cluster-port', `${busPort}`] })
      await node.command('cluster', 'addslotsrange', ...slots)
      return { ...node, busPort }
    }),
  )
  for (const [index, node] of nodes.entries()) {
    const next = nodes[(index + 1) % nodes.length]
    await node.command('cluster', 'meet', '127.0.0.1', next.port, next.busPort)
  }
  for (const node of nodes) {
    while (!(await node.command('cluster', 'info')).includes('cluster_state:ok')) await sleep(100)
  }
  return { nodes, stop: () => Promise.all(nodes.map((node) => node.stop())) }
}
