import type { Attempt } from '../../engine/attempt.ts'
import { classifyStatus } from '../../failures/classify-status.ts'
import type { HeaderReader } from '../../failures/retry-after.ts'
import { writeAttemptHeaders } from '../../http/outgoing.ts'
import type { Scope } from '../../scope/scope.ts'

export type Headers = Readonly<Record<string, string>>

export interface SimulatedReply {
  readonly status: number
  readonly headers?: Headers
}

export const OK: SimulatedReply = { status: 200 }
export const REFUSED = Object.assign(new Error('connect ECONNREFUSED'), { code: 'ECONNREFUSED', syscall: 'connect' })
export const DROPPED = Object.assign(new Error('socket hang up'), { code: 'ECONNRESET' })

const NO_HEADERS: HeaderReader = () => undefined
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
  readonly keyed: boolean
  /** Whether attempts carry the headers that tell the next hop about them. */
  readonly announces: boolean
}

/** One attempt on its connection. */
export class SimulatedRequest {
  readonly attempt: Attempt<SimulatedReply>
  readonly cause: Cause
  readonly manner: Manner
  readonly headers: Headers | undefined
  /** The caller has closed the connection. */
  closed = false
  /** The server sets this to hear of it. */
  onClose: (() => void) | undefined

  constructor(attempt: Attempt<SimulatedReply>, cause: Cause, manner: Manner) {
    this.attempt = attempt
    this.cause = cause
    this.manner = manner
    attempt.onAbandon = () => this.onAbandon()
    if (!manner.announces) return
    const headers: Record<string, string> = {}
    writeAttemptHeaders(attempt, (name, value) => {
      headers[name] = value
    })
    this.headers = headers
  }

  get isWanted(): boolean {
    return !this.attempt.abandoned && this.cause.isWanted
  }

  onReply(reply: SimulatedReply | Error): void {
    if (reply instanceof Error) return this.attempt.fail(reply)
    const { status, headers } = reply
    this.attempt.status = status
    this.attempt.answer(reply, status < 400 ? undefined : classifyStatus(status, readerOf(headers), this.manner.keyed))
  }

  onAbandon(): void {
    this.close()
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
