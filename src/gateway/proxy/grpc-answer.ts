// A gRPC answer has the HTTP status 200, however it went. Its meaning is in its trailers.
import type { RoutePolicy } from '../../config/types.ts'
import type { Attempt, Meaning } from '../../engine/work.ts'
import { asHttpHeaders } from '../../failures/advice.ts'
import { GRPC_CODE, meaningOfGrpc } from '../../failures/grpc-status.ts'
import { BROKEN } from '../../scope/failure.ts'
import type { Scope } from '../../scope/scope.ts'
import { grpcCodeIn } from '../grpc.ts'
import { findHeader, type HeaderList } from '../header-list.ts'
import { NO_ANSWER, type Problem } from '../problem.ts'
import type { Head } from '../routing/response-headers.ts'
import { underRetryOn } from './policy.ts'
import type { Recipient, Source } from './recipient.ts'
import type { Outbound } from './transport.ts'

/** Where the status is, if the call has ended with no message. */
export const endingOf = ({ trailers, headers }: Head): HeaderList | undefined =>
  trailers ?? (grpcCodeIn(headers) === undefined ? undefined : headers)

export function meaningOfEnding(route: RoutePolicy, trailers: HeaderList): Meaning {
  const trailer = (name: string) => findHeader(trailers, name)
  return underRetryOn(route, meaningOfGrpc(grpcCodeIn(trailers) ?? GRPC_CODE.UNKNOWN, trailer), asHttpHeaders(trailer))
}

/** The time that a server is told is rounded down, and its timer may fire early. */
const EARLY_MS = 5

/** A gRPC server ends a call when its caller's deadline comes, and some do so by resetting the stream. */
export const isAtDeadline = (caller: Scope) => caller.deadlineOn(caller.clock) - caller.clock.now() < EARLY_MS

/**
 * Passes on an answer that has begun, and tells its attempt how it ends. A stream that lasts until its caller's deadline
 * has not failed.
 */
export class ContinuingAnswer implements Recipient {
  source: Source | undefined
  readonly #recipient: Recipient
  readonly #route: RoutePolicy
  readonly #caller: Scope
  #attempt: Attempt<Outbound> | undefined

  constructor(recipient: Recipient, route: RoutePolicy, caller: Scope, attempt: Attempt<Outbound>) {
    this.#recipient = recipient
    this.#route = route
    this.#caller = caller
    this.#attempt = attempt
  }

  begin(head: Head): void {
    this.#recipient.begin(head)
  }

  write(chunk: Buffer): boolean {
    return this.#recipient.write(chunk)
  }

  end(trailers: HeaderList = []): void {
    this.finish(meaningOfEnding(this.#route, trailers))
    this.#recipient.end(trailers)
  }

  fail(problem: Problem): void {
    this.finish({ failure: BROKEN })
    this.#recipient.fail(isAtDeadline(this.#caller) ? NO_ANSWER : problem)
  }

  /** Only the first call counts. */
  finish(meaning: Meaning): void {
    this.#attempt?.finish(meaning.failure && isAtDeadline(this.#caller) ? {} : meaning)
    this.#attempt = undefined
  }
}
