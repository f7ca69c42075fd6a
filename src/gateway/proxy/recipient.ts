import type { Duplex } from 'node:stream'
import type { HeaderList } from '../header-list.ts'
import type { Problem } from '../problem.ts'
import type { Head } from '../routing/response-headers.ts'

/** A request on its way to an upstream, as its recipient sees it. */
export interface Source {
  /** Sends more of the body, after `write` returned false. */
  resume(): void
  /** The answer is no longer wanted. */
  cancel(): void
}

/** Takes an upstream's answer: `begin`, any number of `write`s, then `end`. `fail` can cut that short at any point. */
export interface Recipient {
  /** Set before anything else is called. */
  source: Source | undefined
  begin(head: Head): void
  /** Returns false to pause the body. The chunk is handed over, and its memory may be used again once it is sent. */
  write(chunk: Buffer): boolean
  end(trailers?: HeaderList): void
  fail(problem: Problem): void
  /** Takes the place of the whole answer, if the request was for a WebSocket and the upstream agreed. */
  upgrade?(head: Head, socket: Duplex): void
  /**
   * With this, a request that is with the upstream when its time runs out is not cut. This is called instead of `fail`,
   * and the answer or `fail` follows within the route's `idleMs`.
   */
  overdue?(problem: Problem): void
}
