// A gRPC answer has the HTTP status 200, however it went. Its meaning is in its trailers.
import type { RoutePolicy } from '../../config/types.ts'
import type { Attempt, Meaning } from '../../engine/work.ts'
import { asHttpHeaders } from '../../failures/advice.ts'
import { GRPC_CODE, meaningOfGrpc } from '../../failures/grpc-status.ts'
import { BROKEN } from '../../scope/failure.ts'
import { grpcCodeIn } from '../grpc.ts'
import { findHeader, type HeaderList } from '../header-list.ts'
import type { Problem } from '../problem.ts'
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

/** Passes on an answer that has begun, and tells its attempt how it ends. */
export class ContinuingAnswer implements Recipient {
  source: Source | undefined
  readonly #recipient: Recipient
  readonly #route: RoutePolicy
  #attempt: Attempt<Outbound> | undefined

  constructor(recipient: Recipient, route: RoutePolicy, attempt: Attempt<Outbound>) {
    this.#recipient = recipient
    this.#route = route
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
    this.#recipient.fail(problem)
  }

  /** Only the first call counts. */
  finish(meaning: Meaning): void {
    this.#attempt?.finish(meaning)
    this.#attempt = undefined
  }
}
