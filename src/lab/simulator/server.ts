import type { Clock } from '../../base/clock.ts'
import type { Call } from '../../engine/call.ts'
import type { Dependency } from '../../engine/dependency.ts'
import type { Entrant } from '../../guard/admission.ts'
import type { Guard } from '../../guard/guard.ts'
import { RequestScope } from '../../guard/request-scope.ts'
import type { ProblemResponse } from '../../http/problem.ts'
import type { Fault } from '../fault.ts'
import type { FaultyService, Job } from '../faulty-service.ts'
import { type Caller, type Edge, newCall } from './caller.ts'
import {
  DROPPED,
  type Headers,
  REFUSED,
  type Receiver,
  readerOf,
  type SimulatedReply,
  type SimulatedRequest,
} from './exchange.ts'
import type { Network } from './network.ts'

/** What lives in a server's memory, and so starts afresh after a restart. */
export interface Process {
  readonly guard: Guard | undefined
  readonly calls: readonly Callee[]
}

interface Callee {
  readonly dependency: Dependency
  readonly edge: Edge
  /** The part of requests that make this call. */
  readonly share: number
}

/** Counts for one service, over all its replicas. */
export interface ServiceCounts {
  requests: number
  finished: number
  /** Finished when no one was waiting any more. */
  wasted: number
}

interface ServerOptions {
  readonly clock: Clock
  readonly network: Network
  readonly workers: FaultyService
  readonly tally: ServiceCounts
  /** Processes that share the workers. */
  readonly instances: number
  /** Whether a request makes its calls all at once. */
  readonly parallel?: boolean
  readonly random: () => number
  readonly boot: () => Process
}

/** One replica: processes, each with a guard if it has one, then one queue for its workers that no guard can see. */
export class SimulatedServer implements Receiver {
  readonly options: ServerOptions
  processes: Process[]

  constructor(options: ServerOptions) {
    this.options = options
    const boot = () => Array.from({ length: options.instances }, options.boot)
    this.processes = boot()
    options.workers.onAvailability = (isUp) => {
      if (isUp) this.processes = boot()
    }
  }

  receive(request: SimulatedRequest): void {
    const { workers, network, instances, random } = this.options
    if (!workers.isUp) return network.reply(request, REFUSED)
    const process = this.processes[instances > 1 ? Math.floor(random() * instances) : 0] as Process
    new Handler(this.options, process, request).start()
  }
}

class SimulatedScope extends RequestScope {
  readonly #path: string | undefined

  constructor(clock: Clock, { manner, headers }: SimulatedRequest) {
    super(clock, manner.method, readerOf(headers))
    this.#path = manner.path
  }

  override get path(): string | undefined {
    return this.#path
  }
}

/** One request's way through a server. The first call that fails ends it, as with `await` or `Promise.all`. */
class Handler implements Entrant, Job, Caller {
  readonly measured: boolean
  readonly ownLatencyMs: number | undefined
  readonly scope: RequestScope | undefined
  readonly #server: ServerOptions
  readonly #process: Process
  readonly #request: SimulatedRequest
  readonly #calls: Call[] = []
  #toCall: Callee[] = []
  #unanswered = 0
  #done: ((status: number) => void) | undefined

  constructor(options: ServerOptions, process: Process, request: SimulatedRequest) {
    this.measured = request.measured
    this.ownLatencyMs = request.latencyMs
    this.scope = process.guard && new SimulatedScope(options.clock, request)
    this.#server = options
    this.#process = process
    this.#request = request
  }

  get isWanted(): boolean {
    return this.#request.isWanted
  }

  start(): void {
    const scope = this.scope
    if (!scope) return this.admit()
    if (this.#request.closed) scope.disconnect()
    else this.#request.onClose = () => scope.disconnect()
    this.#process.guard?.enter(scope, this)
  }

  admit(): void {
    this.#server.workers.handle(this)
  }

  refuse({ status, headers }: ProblemResponse): void {
    this.#respond(status, headers)
  }

  work(done: (status: number) => void): void {
    this.#done = done
    this.#toCall = this.#process.calls.filter(({ share }) => share === 1 || this.#server.random() < share)
    this.#proceed()
  }

  onResult(reply: SimulatedReply | undefined): void {
    // The status of the failure is passed up, as most services do.
    if (reply?.status !== 200) this.#conclude(reply?.status ?? 503)
    else if (--this.#unanswered === 0) this.#proceed()
  }

  answer(status: number, fault?: Fault): void {
    this.#respond(status, fault?.headers)
  }

  drop(): void {
    this.#done = undefined
    for (const call of this.#calls) call.cancel(DROPPED)
    this.#server.network.reply(this.#request, DROPPED)
    this.scope?.finish()
  }

  #proceed(): void {
    const next = this.#toCall.splice(0, this.#server.parallel ? Infinity : 1)
    if (next.length === 0) return this.#conclude(200)
    const calls = next.map(({ dependency, edge }) => newCall(dependency, edge, this))
    this.#unanswered = calls.length
    this.#calls.push(...calls)
    for (const call of calls) call.start()
  }

  #conclude(status: number): void {
    const done = this.#done
    if (!done) return
    this.#done = undefined
    if (this.measured) {
      this.#server.tally.finished++
      if (!this.isWanted) this.#server.tally.wasted++
    }
    done(status)
  }

  #respond(status: number, headers: Headers | undefined): void {
    const amended = this.scope?.respond(status, readerOf(headers))
    const reply = amended
      ? { status: amended.status, headers: { ...headers, ...amended.headers } }
      : { status, headers }
    this.#server.network.reply(this.#request, reply)
    this.scope?.finish()
  }
}
