import type { Clock } from '../../base/clock.ts'
import type { HeaderReader } from '../../failures/retry-after.ts'
import { IDEMPOTENCY_KEY } from '../../http/headers.ts'
import { readRetriedAbove, readTimeoutMs } from '../../http/incoming.ts'
import { Scope } from '../../scope/scope.ts'
import type { Verdict, Write } from '../../scope/verdict.ts'

/** What a client asks of this hop. The only write inside is the client's own request. */
export class CallerScope extends Scope {
  readonly #header: HeaderReader

  /** Only a `trusted` client is believed when it says that it retries. */
  constructor(clock: Clock, receivedAt: number, header: HeaderReader, trusted: boolean) {
    super(
      undefined,
      clock,
      receivedAt + readTimeoutMs(header),
      trusted && readRetriedAbove(header) ? 'above' : undefined,
    )
    this.#header = header
  }

  /** A caller with a key, or one that says it retries, knows that it can repeat what the gateway could not. */
  protected override judge(write: Write): Verdict {
    const callerRepeats = this.#header(IDEMPOTENCY_KEY) || (this.failFast && write.safety === 'unsafe')
    return callerRepeats ? 'now' : super.judge(write)
  }
}
