import { randomInt } from 'node:crypto'
import { on, once } from 'node:events'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { launch, scratchFolder } from '../support/programs.ts'

export const HOPS = ['gateway', 'shop', 'orders', 'stock']

const ROOT = join(import.meta.dirname, '../..')
// A small young generation, or V8's growing it would look like a leak in RSS.
const FLAGS = ['--expose-gc', '--max-semi-space-size=2', '--import', join(import.meta.dirname, 'probe.js')]
const SAMPLE_LIMIT_MS = 60_000

const argumentsOf = (hop) =>
  hop === 'gateway' ? ['dist/cli.js', 'gateway', 'examples/chain/gateway.yaml'] : [`examples/chain/${hop}.js`]

/** The example chain as four probed processes, each of which can be killed and come back on its port. */
export class Chain {
  url = ''
  #env = { ...process.env, KEYS_FILE: join(scratchFolder('soak'), 'keys.db') }
  #running = new Map()
  #listener

  /** `listener` hears of `problem(text)`, `keyless(hop, order)` at each hop, and `reserved(order)` at the last. */
  constructor(listener) {
    this.#listener = listener
  }

  async open() {
    for (const hop of HOPS.toReversed()) await this.#startOnNewPort(hop)
  }

  async start(hop) {
    const options = { cwd: ROOT, env: { ...this.#env, SOAK_HOP: hop }, stdio: ['ignore', 'pipe', 'pipe', 'ipc'] }
    const child = await launch(process.execPath, [...FLAGS, ...argumentsOf(hop)], /Probe ready/, options)
    const { problem, keyless, reserved } = this.#listener
    this.#running.set(hop, { child, closed: once(child, 'close') })
    child.on('message', (message) => {
      if (message.problem) problem(`${hop}: ${message.problem}`)
      if (message.keyless) keyless(hop, message.keyless)
    })
    createInterface(child.stdout).on('line', (line) => {
      if (line.startsWith('Reserved')) reserved(line.split(' ').at(-1))
    })
    child.stderr.on('data', (text) => problem(`${hop} printed: ${text}`))
    child.on('exit', (code, signal) => signal === 'SIGKILL' || problem(`${hop} exited with ${signal ?? code}`))
  }

  /** Resolves once all that it had reported has been heard. */
  async kill(hop) {
    this.signal(hop, 'SIGKILL')
    await this.#running.get(hop).closed
  }

  signal(hop, signal) {
    this.#running.get(hop).child.kill(signal)
  }

  resetConnections(hop) {
    this.#running.get(hop).child.send('reset')
  }

  /** What a process holds once its calls have ended and its garbage is collected. */
  async sample(hop) {
    const { child } = this.#running.get(hop)
    child.send('sample')
    for await (const [{ sample }] of on(child, 'message', { signal: AbortSignal.timeout(SAMPLE_LIMIT_MS) })) {
      if (sample) return sample
    }
  }

  async close() {
    await Promise.all(Array.from(this.#running.keys(), (hop) => this.kill(hop)))
  }

  // Below the ports that the system hands out, so that nobody is given this one while its process is dead.
  async #startOnNewPort(hop) {
    const port = randomInt(20_000, 32_000)
    const name = hop.toUpperCase()
    const url = `http://127.0.0.1:${port}`
    Object.assign(this.#env, { [hop === 'gateway' ? 'PORT' : `${name}_PORT`]: port, [`${name}_URL`]: url })
    if (hop === 'gateway') this.url = url
    await this.start(hop).catch((error) => {
      if (!/already in use/i.test(error.message)) throw error
      return this.#startOnNewPort(hop)
    })
  }
}
