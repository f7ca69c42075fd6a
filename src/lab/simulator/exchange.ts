import type { Attempt } from '../../core/attempt.ts'
import { classifyStatus } from '../../core/classify-status.ts'
import type { Failure } from '../../core/failure.ts'
import type { HeaderReader } from '../../core/retry-after.ts'
import type { Visit } from '../../guard/visit.ts'

export type Headers = Readonly<Record<string, string>>

/** What comes back for a request: an HTTP answer, or a connection that failed. */
export interface Reply {
  readonly status: number
  readonly headers?: Headers
  readonly failure?: Failure
}

export const OK: Reply = { status: 200 }

export const readerOf =
  (headers: Headers | undefined): HeaderReader =>
  (name) =>
    headers?.[name]

export const failureOf = ({ status, headers, failure }: Reply): Failure | undefined =>
  failure ?? (status < 400 ? undefined : classifyStatus(status, readerOf(headers)))

/** Why a call is made: a client's need, or a request that a service is handling. */
export interface Cause {
  /** Whether it counts in the report. */
  readonly measured: boolean
  /** Whether anyone still waits for the result. */
  readonly isWanted: boolean
  /** The work that it asks for, in place of the service's own latency. */
  readonly latencyMs?: number
  /** The scope of the calls that it makes. */
  readonly visit?: Visit
  /** The call has ended. `gaveUp` is why, if the engine gave up. */
  onResult(reply: Reply | undefined, gaveUp: string | undefined): void
}

/** One attempt, as the server sees it. */
export interface Request {
  readonly attempt: Attempt<Reply>
  readonly headers: Headers | undefined
  readonly cause: Cause
  readonly method: string
  readonly keyed: boolean
}

export interface Endpoint {
  /** A request has crossed the network. */
  receive(request: Request): void
}
