import { spawn } from 'node:child_process'
import { randomInt } from 'node:crypto'
import { EventEmitter, once } from 'node:events'
import { createServer } from 'node:net'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { writeCertificate } from '../support/certificate.ts'
import { scratchFolder } from '../support/programs.ts'

const PROGRAMS = {
  gateway: ['dist/cli.js', 'gateway', 'test/soak/services/gateway.yaml'],
  shop: ['test/soak/services/shop.js'],
  orders: ['examples/chain/orders.js'],
  stock: ['test/soak/services/stock.js'],
  ledger: ['test/soak/services/ledger.js'],
}
const WORKERS = ['worker 1', 'worker 2']
export const HOPS = Object.keys(PROGRAMS)
export const PROCESSES = ['gateway', ...WORKERS, ...HOPS.slice(1)]

const ROOT = join(import.meta.dirname, '../..')
// A small young generation, or V8's growing it would look like a leak in RSS.
const FLAGS = ['--expose-gc', '--max-semi-space-size=2', '--import', join(import.meta.dirname, 'probe.js')]
const WAIT_LIMIT_MS = 60_000

/** Below the ports that the system hands out, so that nobody is given this one while its process is dead. */
async function sparePort(taken) {
  const port = randomInt(20_000, 32_000)
  if (taken.has(port)) return sparePort(taken)
  taken.add(port)
  const server = createServer().listen(port, '127.0.0.1')
  try {
    await once(server, 'listening')
  } catch (error) {
    if (error.code !== 'EADDRINUSE') throw error
    return sparePort(taken)
  }
  await once(server.close(), 'close')
  return port
}

/** The gateway and four services as probed processes, each of which can be killed and come back on its port. */
export class Chain {
  url = ''
  readonly certificateFile
  #env
  #database
  #listener
  #children = new Map()
  /** Of the processes that are running, by name. */
  #pids = new Map()
  #news = new EventEmitter()

  /** `listener` hears of `problem(text)`, `keyless(hop, order)` and `watching(process, kind)`. */
  constructor(database, listener) {
    const folder = scratchFolder('soak')
    const { cert, key } = writeCertificate(folder, 'localhost')
    const files = { CERT_FILE: cert, KEY_FILE: key, KEYS_FILE: join(folder, 'keys.db') }
    this.#env = { ...process.env, ...files, DATABASE_URL: database.url }
    this.certificateFile = cert
    this.#database = database
    this.#listener = listener
  }

  async open() {
    const taken = new Set()
    for (const name of HOPS.map((hop) => hop.toUpperCase())) {
      const port = await sparePort(taken)
      Object.assign(this.#env, { [`${name}_PORT`]: port, [`${name}_URL`]: `http://127.0.0.1:${port}` })
    }
    this.url = `https://127.0.0.1:${this.#env.GATEWAY_PORT}`
    for (const hop of HOPS.toReversed()) await this.start(hop)
  }

  async start(name) {
    if (name === 'postgres') return this.#database.restart()
    // The gateway replaces its own workers.
    if (!WORKERS.includes(name)) this.#spawn(name)
    for (const each of name === 'gateway' ? WORKERS : [name]) if (!this.#pids.has(each)) await this.#next(each, 'ready')
  }

  /** For a hop, it resolves once all that it had reported has been heard. The gateway's workers end with it. */
  async kill(name) {
    if (name === 'postgres') return this.#database.kill()
    if (WORKERS.includes(name)) this.signal(name, 'SIGKILL')
    const { child, closed } = this.#children.get(name) ?? {}
    child?.kill('SIGKILL')
    await closed
    for (const each of name === 'gateway' ? [name, ...WORKERS] : [name]) this.#pids.delete(each)
  }

  signal(name, signal) {
    process.kill(this.#pids.get(name), signal)
  }

  resetConnections(name) {
    this.signal(name, 'SIGURG')
  }

  /** What a process holds once its calls have ended and its garbage is collected. */
  sample(name) {
    this.signal(name, 'SIGUSR2')
    return this.#next(name, 'sample')
  }

  async close() {
    await Promise.all(HOPS.map((hop) => this.kill(hop)))
  }

  #spawn(hop) {
    const { problem } = this.#listener
    // The probe ends its process when this one's channel closes.
    const options = { cwd: ROOT, env: { ...this.#env, SOAK_HOP: hop }, stdio: ['ignore', 'pipe', 'pipe', 'ipc'] }
    const child = spawn(process.execPath, [...FLAGS, ...PROGRAMS[hop]], options)
    this.#children.set(hop, { child, closed: once(child, 'close') })
    const names = new Map([[child.pid, hop]])
    if (hop === 'gateway') this.#pids.set(hop, child.pid)
    createInterface(child.stdout).on('line', (line) => {
      if (!line.startsWith('Probe ')) return
      const news = JSON.parse(line.slice('Probe '.length))
      if (news.ready) {
        if (hop === 'gateway')
          names.set(
            news.pid,
            WORKERS.find((worker) => !this.#pids.has(worker)),
          )
        this.#pids.set(names.get(news.pid), news.pid)
      }
      this.#hear(hop, names.get(news.pid), news)
    })
    child.stderr.on('data', (text) => problem(`${hop} printed: ${text}`))
    child.on('exit', (code, signal) => signal === 'SIGKILL' || problem(`${hop} exited with ${signal ?? code}`))
  }

  #hear(hop, name, news) {
    const { problem, keyless, watching } = this.#listener
    if (news.problem) problem(`${name}: ${news.problem}`)
    if (news.keyless) keyless(hop, news.keyless)
    if (news.watching) watching(name, news.watching)
    for (const [topic, value] of Object.entries(news)) this.#news.emit(`${name} ${topic}`, value)
  }

  async #next(name, topic) {
    const signal = AbortSignal.timeout(WAIT_LIMIT_MS)
    const [value] = await once(this.#news, `${name} ${topic}`, { signal }).catch(() => {
      throw new Error(`${name} sent no "${topic}" within ${WAIT_LIMIT_MS} ms`)
    })
    return value
  }
}
