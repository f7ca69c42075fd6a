import { readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { Agent } from 'undici'
import { createFetch, RetryError, withDeadline } from '../../src/index.ts'
import { seededRandom } from '../../src/lab/random.ts'
import { HOPS } from './chain.ts'
import { watchDeadlines } from './deadlines.js'
import { pick } from './faults.ts'

const KINDS = ['read', 'keyless', 'keyed']
// The user left, or the deadline or a fault broke off the body.
const CUT_SHORT = /^(AbortError|TimeoutError|TypeError: terminated)/
const PATHS = ['/checkout', '/here/checkout', '/unlimited/checkout']
const VIAS = ['direct', 'gateway']
const KEEPERS = ['stock', 'ledger']
// Whose answer is lost. Only writes can lose PostgreSQL's.
const DROPS = [...HOPS, 'postgres', 'postgres']
const BATCH = { users: 8, callsEach: 12 }
const CALM_CALLS = 30
const RECOVERY_LIMIT_MS = 60_000

/** The chain's users, and the books on what became of their writes. */
export class Traffic {
  isOutage = false
  readonly counts = Object.fromEntries(KINDS.map((kind) => [kind, { calls: 0, succeeded: 0 }]))
  replays = 0
  /** By the wall clock, so it describes the machine too. */
  worstOverrunMs = 0
  #arrivals = Object.fromEntries(HOPS.map((hop) => [hop, new Set()]))
  #confirmed = new Set()
  #orders = 0
  #calmOrders = 0
  #fetch = createFetch({ backoff: { baseMs: 100 } })
  #dispatcher
  #seed
  #problem
  #deadlines

  constructor(seed, certificateFile, problem) {
    this.#dispatcher = new Agent({ connect: { ca: readFileSync(certificateFile), servername: 'localhost' } })
    this.#seed = seed
    this.#problem = problem
    this.#deadlines = watchDeadlines((late) => problem(`client: ${late}`))
  }

  /** Makes the next call. Its number and the seed decide all about it. */
  async send(url) {
    const order = ++this.#orders
    const random = seededRandom(Math.imul(this.#seed, 0x01000193) + order)
    const sometimes = (share, choices) => (random() < share ? pick(random, choices) : undefined)
    const state = sometimes(0.15, ['flaky', 'flaky', 'flaky', 'down', 'slow']) ?? 'up'
    const call = {
      kind: pick(random, ['read', ...KINDS]),
      path: pick(random, PATHS),
      query: {
        order,
        state: this.isOutage ? 'down' : state,
        drop: sometimes(0.1, DROPS) ?? 'none',
        via: pick(random, VIAS),
        keeper: pick(random, KEEPERS),
      },
      // Only a call that is still at work when a short deadline passes can show that it is kept.
      deadlineMs: (state === 'slow' ? sometimes(0.7, [300, 1000]) : sometimes(0.2, [5, 50, 300])) ?? 3000,
      isPatient: random() < 0.3,
      leavesAfterMs: sometimes(0.05, [1, 10, 100]),
    }
    await this.#sendSeeded(url, call)
    // As a user would who was not sure.
    if (call.kind === 'keyed' && random() < 0.3) await this.#sendSeeded(url, call)
  }

  /** So that faults in single calls meet a whole chain, however long a slow machine takes to restart a process. */
  async sendBatch(url) {
    const user = async () => {
      for (let count = 0; count < BATCH.callsEach; count++) await this.send(url)
    }
    await Promise.all(Array.from({ length: BATCH.users }, user))
  }

  /**
   * Shows that no breaker stays open and no slot stays taken. It also gives a leak in every call a fixed number of
   * chances to show, however much of the load a slow machine has skipped.
   */
  async recover(url) {
    await Promise.all(
      KINDS.map(async (kind) => {
        for (let count = 0; count < CALM_CALLS; count++) await this.#callUntilItSucceeds(url, kind, count)
      }),
    )
  }

  onKeyless(hop, order) {
    if (this.#arrivals[hop].has(order)) this.#problem(`${hop} got keyless order ${order} twice`)
    this.#arrivals[hop].add(order)
  }

  async close() {
    this.#deadlines.stop()
    await this.#dispatcher.destroy()
  }

  /** Once the chain has closed, and so all its reports are in. */
  audit({ orders, taken, cutCommits }) {
    if (cutCommits === 0) this.#problem('no COMMIT lost its answer')
    for (const hop of HOPS) if (this.#arrivals[hop].size === 0) this.#problem(`${hop}: the probe saw no keyless write`)
    const written = new Set()
    for (const order of orders) {
      if (written.has(order)) this.#problem(`order ${order} was written twice`)
      written.add(order)
    }
    for (const order of this.#confirmed) {
      if (!written.has(order)) this.#problem(`order ${order} was confirmed, and never written`)
    }
    if (taken !== orders.length) this.#problem(`${orders.length} orders took ${taken} items: a transaction was split`)
  }

  async #sendSeeded(url, call) {
    const count = this.counts[call.kind]
    count.calls++
    if (await this.#call(url, call)) count.succeeded++
  }

  async #callUntilItSucceeds(url, kind, count) {
    const giveUpAt = performance.now() + RECOVERY_LIMIT_MS
    const turn = (choices, step = 1) => choices[Math.floor(count / step) % choices.length]
    const query = { via: turn(VIAS), keeper: turn(KEEPERS, VIAS.length) }
    // Numbered apart, since how many it takes must not change the seeded calls.
    const next = () => ({ kind, path: turn(PATHS), query: { ...query, order: --this.#calmOrders }, deadlineMs: 3000 })
    while (!(await this.#call(url, next()))) {
      if (performance.now() > giveUpAt) throw new Error(`The faults have ended, and ${kind} calls still fail`)
      await sleep(50)
    }
  }

  async #call(url, { kind, path, query, deadlineMs, isPatient, leavesAfterMs }) {
    const order = `${query.order}`
    const target = `${path}?${new URLSearchParams(query)}`
    const signal = leavesAfterMs && AbortSignal.timeout(leavesAfterMs)
    const init = {
      method: kind === 'read' ? 'GET' : 'POST',
      headers: kind === 'keyed' ? { 'idempotency-key': order } : {},
      dispatcher: this.#dispatcher,
      signal,
    }
    const startedAt = performance.now()
    try {
      const response = await (isPatient
        ? askPatiently(url + target, init, deadlineMs)
        : this.#ask(url + target, init, deadlineMs))
      if (!response) return false
      const body = await response.text()
      if (!response.ok) return false
      if (kind === 'read') return true
      if (JSON.parse(body).reserved !== order) this.#problem(`order ${order} was answered with ${body}`)
      if (this.#confirmed.has(order)) this.replays++
      this.#confirmed.add(order)
      return true
    } catch (error) {
      if (!(error instanceof RetryError || CUT_SHORT.test(error)))
        this.#problem(`client: ${kind} ${target} threw ${error.stack}`)
      return false
    } finally {
      this.#deadlines.end(init)
      if (!isPatient) this.worstOverrunMs = Math.max(this.worstOverrunMs, performance.now() - startedAt - deadlineMs)
    }
  }

  #ask(url, init, deadlineMs) {
    const answer = withDeadline(deadlineMs, () => this.#fetch(url, init))
    this.#deadlines.begin(init, init.method, url, deadlineMs)
    return answer
  }
}

/** States a deadline and does not hang up at it, which leaves the gateway to keep it. Gives nothing if it fails. */
function askPatiently(url, init, deadlineMs) {
  return fetch(url, { ...init, headers: { ...init.headers, 'request-timeout-ms': deadlineMs } }).catch(() => {})
}
