import { type InterceptingListener, type Metadata, type StatusObject, status } from '@grpc/grpc-js'
import type { Ruling } from '../../engine/options.ts'
import type { Attempt, Meaning } from '../../engine/work.ts'
import { meaningOfGrpc } from '../../failures/grpc-status.ts'
import { PREVIOUS_ATTEMPTS, readerOf } from '../../http/grpc-metadata.ts'
import { worstVerdict } from '../../scope/verdict.ts'
import type { InnerCall } from './outbox.ts'

/** The call, as its attempts see it. */
export interface GrpcOwner {
  onHeaders(sent: GrpcAttempt): void
  onStatus(sent: GrpcAttempt, ending: StatusObject): void
}

/** One attempt's call. It holds what comes back, until it is known to be the last. */
export class GrpcAttempt implements InterceptingListener {
  readonly attempt: Attempt<GrpcAttempt>
  readonly call: InnerCall
  ending: StatusObject | undefined
  readonly #owner: GrpcOwner
  /** A call's peer is its channel's target until it has been given a stream to a server. */
  readonly #target: string
  #headers: Metadata | undefined
  readonly #messages: unknown[] = []
  #listener: Partial<InterceptingListener> | undefined

  constructor(owner: GrpcOwner, attempt: Attempt<GrpcAttempt>, call: InnerCall) {
    this.#owner = owner
    this.attempt = attempt
    this.call = call
    this.#target = call.getPeer()
  }

  /** Hands over the headers and messages: those that it holds, and any that follow. */
  passTo(listener: Partial<InterceptingListener>): void {
    this.#listener = listener
    if (this.#headers) listener.onReceiveMetadata?.(this.#headers)
    for (const message of this.#messages) listener.onReceiveMessage?.(message)
  }

  onReceiveMetadata(headers: Metadata): void {
    this.#headers = headers
    this.#owner.onHeaders(this)
  }

  onReceiveMessage(message: unknown): void {
    if (this.#listener) this.#listener.onReceiveMessage?.(message)
    else this.#messages.push(message)
  }

  onReceiveStatus(ending: StatusObject): void {
    this.ending = ending
    this.#owner.onStatus(this, ending)
  }

  meaningOf({ code, details, metadata }: StatusObject, ruling?: Ruling): Meaning {
    // grpc-js's words for a stream that the server has reset, as `forceShutdown` does to all that it has.
    const wasReset = code === status.CANCELLED && details === 'Call cancelled'
    const meaning = meaningOfGrpc(wasReset ? status.UNAVAILABLE : code, readerOf(metadata), ruling)
    const { failure } = meaning
    if (!failure) return meaning
    // The channel has a retry policy of its own, which no interceptor can turn off. So this layer stands back.
    if ((this.#headers ?? metadata).get(PREVIOUS_ATTEMPTS).length > 0) {
      return { ...meaning, failure: { ...failure, verdict: worstVerdict('later', failure.verdict) } }
    }
    // Not by the status's text, which a server may have passed on from a call of its own, after a write.
    const neverLeft = code === status.UNAVAILABLE && this.call.getPeer() === this.#target
    return neverLeft ? { failure: { ...failure, status: undefined, outcome: 'not-sent' } } : meaning
  }
}
