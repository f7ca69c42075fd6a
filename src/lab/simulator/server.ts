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
  OK,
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
  readonly calls: readonly { readonly dependency: Dependency; readonly edge: Edge }[]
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
  readonly boot: () => Process
}

/** One replica: a guard, if it has one, then a queue for its workers that the guard cannot see. */
export class SimulatedServer implements Receiver {
  readonly options: ServerOptions
  process: Process

  constructor(options: ServerOptions) {
    this.options = options
    this.process = options.boot()
    options.workers.onAvailability = (isUp) => {
      if (isUp) this.process = options.boot()
    }
  }

  receive(request: SimulatedRequest): void {
    const { workers, network } = this.options
    if (workers.isUp) new Handler(this, request).start()
    else network.reply(request, REFUSED)
  }
}

/** One request's way through a server. Its calls go one after another, and the first failure ends it. */
class Handler implements Entrant, Job, Caller {
  readonly measured: boolean
  readonly ownLatencyMs: number | undefined
  readonly scope: RequestScope | undefined
  readonly #server: ServerOptions
  readonly #process: Process
  readonly #request: SimulatedRequest
  #callsMade = 0
  #call: Call | undefined
  #done: ((status: number) => void) | undefined

  constructor({ options, process }: SimulatedServer, request: SimulatedRequest) {
    this.measured = request.measured
    this.ownLatencyMs = request.latencyMs
    this.scope = process.guard && new RequestScope(options.clock, request.manner.method, readerOf(request.headers))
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
    this.onResult(OK)
  }

  onResult(reply: SimulatedReply | undefined): void {
    const done = this.#done
    if (!done) return
    const next = reply?.status === 200 ? this.#process.calls[this.#callsMade++] : undefined
    if (next) {
      this.#call = newCall(next.dependency, next.edge, this)
      return this.#call.start()
    }
    if (this.measured) {
      this.#server.tally.finished++
      if (!this.isWanted) this.#server.tally.wasted++
    }
    // The status of the last answer is passed up, as most services do.
    done(reply?.status ?? 503)
  }

  answer(status: number, fault?: Fault): void {
    this.#respond(status, fault?.headers)
  }

  drop(): void {
    this.#done = undefined
    this.#call?.cancel(DROPPED)
    this.#server.network.reply(this.#request, DROPPED)
    this.scope?.finish()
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
