// How a proxied call reaches an upstream: over real connections in the gateway, and a simulated network in the lab.
import type { Attempt } from '../../engine/work.ts'
import type { HeaderList } from '../header-list.ts'
import type { Head } from '../routing/response-headers.ts'
import type { Recipient } from './recipient.ts'

/** The code of a failure that is the client's fault: what it sent cannot be put into a request. */
export const INVALID_REQUEST = 'ERR_INVALID_REQUEST'

/** Makes the request for an attempt, to the attempt's replica. Nothing is sent yet. */
export type Transport = (attempt: Attempt<Outbound>, sender: Sender) => Outbound

/** One request to an upstream. Its answer waits in it until it is delivered or discarded. */
export interface Outbound {
  /** Set once the answer has begun. */
  readonly head: Head | undefined
  /** Provably, nothing of it has left. */
  readonly unsent: boolean
  /** The upstream may still be working on it. */
  readonly isOpen: boolean
  /** The whole request is with the kernel. An answer can come before that. */
  readonly isFlushed: boolean
  /** `attemptHeaders` describe this attempt, and go beside the request's own. */
  start(attemptHeaders: HeaderList): void
  /** Passes on the answer, which has begun: what is held at once, and the rest as it comes. */
  deliver(recipient: Recipient): void
  resume(): void
  discard(): void
  /** Closes the connection, and calls no one. */
  abort(): void
}

/** Hears how a request goes until its answer begins. It gets exactly one of the last two calls, unless it aborts. */
export interface Sender {
  onSent(): void
  onHead(head: Head): void
  onFailure(error: Error): void
}
