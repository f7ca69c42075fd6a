import { NO_HEADERS } from '../../failures/advice.ts'
import type { HeaderReader } from '../../failures/retry-after.ts'
import type { Scope } from '../../scope/scope.ts'

export type Headers = Readonly<Record<string, string>>

export interface SimulatedReply {
  readonly status: number
  readonly headers?: Headers
}

export const REFUSED = Object.assign(new Error('connect ECONNREFUSED'), { code: 'ECONNREFUSED', syscall: 'connect' })
export const DROPPED = Object.assign(new Error('socket hang up'), { code: 'ECONNRESET' })

export const readerOf = (headers: Headers | undefined): HeaderReader => (headers ? (name) => headers[name] : NO_HEADERS)

/** Why a call is made: a client's need, or a request that a service is handling. */
export interface Cause {
  /** Whether it counts in the report. */
  readonly measured: boolean
  /** Whether anyone still waits for the result. */
  readonly isWanted: boolean
  /** The work that it asks for, in place of the service's own latency. */
  readonly latencyMs?: number
  /** Surrounds the calls that it makes. */
  readonly scope?: Scope
}

/** What kind of request travels along an edge. */
export interface Manner {
  readonly method: string
  readonly path?: string
  readonly keyed: boolean
  /** Whether attempts carry the headers that tell the next hop about them. */
  readonly announces: boolean
}

/** One attempt on its connection. To a gateway that receives it, it is the cause of others. */
export class SimulatedRequest implements Cause {
  readonly measured: boolean
  readonly latencyMs: number | undefined
  readonly manner: Manner
  readonly headers: Headers | undefined
  /** An error is a connection that was refused or broke. */
  readonly onReply: (reply: SimulatedReply | Error) => void
  /** The caller has closed the connection. */
  closed = false
  /** The server sets this to hear of it. */
  onClose: (() => void) | undefined
  readonly #attempt: { readonly abandoned: boolean }
  readonly #cause: Cause

  constructor(
    attempt: { readonly abandoned: boolean },
    cause: Cause,
    manner: Manner,
    headers: Headers | undefined,
    onReply: SimulatedRequest['onReply'],
  ) {
    this.#attempt = attempt
    this.#cause = cause
    this.measured = cause.measured
    this.latencyMs = cause.latencyMs
    this.manner = manner
    this.headers = headers
    this.onReply = onReply
  }

  get isWanted(): boolean {
    return !this.#attempt.abandoned && this.#cause.isWanted
  }

  close(): void {
    this.closed = true
    this.onClose?.()
  }
}

export interface Receiver {
  /** A request has crossed the network. */
  receive(request: SimulatedRequest): void
}
