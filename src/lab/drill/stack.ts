import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { Agent, request } from 'undici'
import { IDEMPOTENCY_KEY } from '../../http/headers.ts'
import { type FaultyServer, faultyServer, type ReceivedRequest, type Step } from '../faulty-server.ts'
import { DrillError, type DrillSettings } from './options.ts'

/** The kinds of call that the drill makes to the entry. */
export type CallKind = 'GET' | 'POST' | 'keyed POST'

/** A request that reached the stand-in. */
export interface Seen extends Pick<ReceivedRequest, 'at' | 'method' | 'headers'> {
  /** The method and the path, without the query. */
  readonly route: string
}

export interface Probe {
  readonly kind?: CallKind
  readonly headers?: Record<string, string>
  /** Chooses what happens to each request that the call causes. */
  readonly strike?: (request: Seen, struck: Seen | undefined) => Step | undefined
  readonly settleMs?: number
}

/** What one call to the entry caused. */
export interface Trace {
  readonly startedAt: number
  /** The entry's status, or why there was none. */
  readonly answer: number | string
  readonly requests: readonly Seen[]
  /** The first request that was made to fail. */
  readonly struck: Seen | undefined
  /** False if the call timed out or requests were still coming, so that there may have been more. */
  readonly isComplete: boolean
}

export const STAND_IN_WORKERS = 8
const MAX_SEEN = 10_000
const TIMED_OUT = 'no answer in time'
const RETRY_HEALTH_MS = 250
const WATCH_STEP_MS = 10

export const isSuccess = (answer: Trace['answer']) => typeof answer === 'number' && answer < 400

/** The user's stack, held at both ends: its entry, and a stand-in for its deepest dependency. */
export class Stack {
  readonly settings: DrillSettings
  #standIn!: FaultyServer
  readonly #agent = new Agent({ headersTimeout: 0, bodyTimeout: 0 })
  readonly #baselines = new Map<CallKind, Trace>()
  #observe: ((request: Seen) => Step | undefined) | undefined
  #isHealthy = false

  private constructor(settings: DrillSettings) {
    this.settings = settings
  }

  static async start(settings: DrillSettings): Promise<Stack> {
    const { host, port, reply } = settings
    const stack = new Stack(settings)
    const options = { host, port, body: reply, type: 'application/json', workers: STAND_IN_WORKERS, record: 0 }
    stack.#standIn = await faultyServer({ ...options, script: (request) => stack.#choose(request) }).catch((error) => {
      throw new DrillError(`Cannot stand in on port ${port}: ${error.message}. Stop the real dependency first.`)
    })
    return stack
  }

  get standIn(): FaultyServer {
    return this.#standIn
  }

  async close(): Promise<void> {
    await Promise.all([this.#agent.destroy(), this.#standIn.close()])
  }

  isIgnored({ path }: ReceivedRequest): boolean {
    return this.settings.ignore.some((prefix) => path.startsWith(prefix))
  }

  /** Follows no redirect, so that nothing but the user's own URLs is ever called. */
  async call(kind: CallKind = 'GET', extraHeaders: Record<string, string> = {}): Promise<Trace['answer']> {
    const { url, post = url, body, timeoutMs } = this.settings
    const headers = {
      ...(kind !== 'GET' && { 'content-type': 'application/json' }),
      ...this.settings.headers,
      ...(kind === 'keyed POST' && { [IDEMPOTENCY_KEY]: randomUUID() }),
      ...extraHeaders,
    }
    const signal = AbortSignal.timeout(timeoutMs)
    const common = { headers, signal, dispatcher: this.#agent }
    let answer: Trace['answer']
    try {
      const response = await (kind === 'GET'
        ? request(url, common)
        : request(post, { ...common, method: 'POST', body }))
      for await (const _ of response.body);
      answer = response.statusCode
    } catch (error) {
      const { code, message } = error as NodeJS.ErrnoException
      answer = signal.aborted ? TIMED_OUT : message || String(code)
    }
    this.#isHealthy &&= isSuccess(answer)
    return answer
  }

  /** Makes one call, with no other under way, so that every request that arrives belongs to it. */
  async trace(
    { kind, headers, strike, settleMs = this.settings.settleMs }: Probe = {},
    isTooSoon?: (requests: readonly Seen[], struck: Seen) => boolean,
  ): Promise<Trace> {
    const requests: Seen[] = []
    let struck: Seen | undefined
    this.#observe = (seen) => {
      if (requests.length < MAX_SEEN) requests.push(seen)
      const step = strike?.(seen, struck)
      if (step !== undefined) struck ??= seen
      return step
    }
    const startedAt = performance.now()
    const answer = await this.call(kind, headers)
    // An inner layer may go on retrying after the entry has answered.
    while (struck && isTooSoon?.(requests, struck)) await sleep(WATCH_STEP_MS)
    const giveUpAt = performance.now() + this.settings.timeoutMs
    let count: number
    do {
      count = requests.length
      await sleep(settleMs)
    } while (requests.length > count && performance.now() < giveUpAt)
    this.#observe = undefined
    return { startedAt, answer, requests, struck, isComplete: answer !== TIMED_OUT && requests.length === count }
  }

  /** What a call causes while the dependency is healthy. */
  async baseline(kind: CallKind = 'GET'): Promise<Trace> {
    const trace = this.#baselines.get(kind) ?? (await this.trace({ kind }))
    this.#baselines.set(kind, trace)
    return trace
  }

  /** Waits until calls succeed and reach the stand-in. A breaker left open would pass any check. */
  async heal(): Promise<boolean> {
    const giveUpAt = performance.now() + this.settings.timeoutMs
    while (!this.#isHealthy && performance.now() < giveUpAt) {
      const { answer, requests } = await this.trace({ settleMs: Math.min(RETRY_HEALTH_MS, this.settings.settleMs) })
      this.#isHealthy = isSuccess(answer) && requests.length > 0
    }
    return this.#isHealthy
  }

  #choose(request: ReceivedRequest): Step | undefined {
    // A health check shares the dependency's fate under load, but is no part of any one call.
    if (this.isIgnored(request)) return undefined
    const { at, method, headers, path } = request
    return this.#observe?.({ at, method, headers, route: `${method} ${path.split('?')[0]?.slice(0, 100)}` })
  }
}
