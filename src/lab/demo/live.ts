import colors from 'picocolors'
import { parseConfig } from '../../config/load.ts'
import { withAdmin } from '../../gateway/admin/server.ts'
import { startInstance } from '../../gateway/process/instance.ts'
import type { Fault } from '../fault.ts'
import { faultyServer } from '../faulty-server.ts'
import { runLoad } from '../load.ts'
import { succeeded } from './storms.ts'

const RATE = 50
const ACT_MS = 10_000
/** A demo that is forgotten should not run for ever. */
const LIMIT_MS = 3_600_000

interface Act {
  readonly label: string
  readonly fault?: Fault
  /** How many of the two servers it strikes. Default both. */
  readonly servers?: number
}

const CALM: Act = { label: 'all is well' }
const ACTS: Act[] = [
  CALM,
  { label: 'one server answers 503', fault: { kind: 'error' }, servers: 1 },
  { label: 'both fail a fifth of their requests', fault: { kind: 'error', rate: 0.2 } },
  { label: 'both fail for 300 ms', fault: { kind: 'error', atMs: 3000, forMs: 300 } },
  { label: 'both are down', fault: { kind: 'error' } },
  CALM,
  { label: 'both are ten times as slow', fault: { kind: 'slow', latencyMs: 400 } },
  { label: 'one server restarts', fault: { kind: 'restart', atMs: 3000, forMs: 4000 }, servers: 1 },
]

/** Keeps a gateway under light load and changing faults, so that its status page has something to show. */
export async function runLive(print: (line: string) => void, signal?: AbortSignal, actMs = ACT_MS): Promise<void> {
  const servers = await Promise.all([1, 2].map(() => faultyServer({ workers: 5, latencyMs: 40, record: 0 })))
  const config = parseConfig({
    listen: 0,
    admin: 0,
    log: { level: 'silent' },
    upstreams: { orders: { servers: servers.map(({ url }) => url), concurrency: 10 } },
    routes: [{ path: '/resilient/', upstream: 'orders', rewrite: '/', deadlineMs: 2000 }],
  })
  const gateway = await withAdmin(await startInstance(config), config)
  const url = `${gateway.urls[0]}/resilient/x`
  print(`${colors.bold('Open the status page:')} ${colors.cyan(gateway.adminUrl)}\n`)
  print(`${RATE} calls a second go to ${url}, and on to two servers.`)
  print(`The fault changes every ${actMs / 1000} s. It runs for an hour, or until Ctrl-C.\n`)

  for (let index = 0; index * actMs < LIMIT_MS && !signal?.aborted; index++) {
    const { label, fault, servers: struck = servers.length } = ACTS[index % ACTS.length] as Act
    print(`${colors.dim(new Date().toLocaleTimeString())}  ${label}`)
    await Promise.all(servers.map((server, place) => (fault && place < struck ? server.play(fault) : server.play())))
    await runLoad({ rate: RATE, durationMs: actMs }, () => succeeded(fetch(url)))
  }
  await gateway.close()
  await Promise.all(servers.map((server) => server.close()))
}
