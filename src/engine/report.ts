import type { Attempt } from './attempt.ts'
import type { Call } from './call.ts'
import type { AttemptRecord, CallEvent } from './events.ts'
import type { Failure } from './failure.ts'

const MAX_RECORDS = 50

/** A call's ended attempts. Bounded, since a call may poll or probe for as long as it likes. */
export class History {
  readonly records: AttemptRecord[] = []
  /** Time spent in attempts. */
  busyMs = 0
  #lastEndMs = 0

  add<T>(attempt: Attempt<T>, failure: Failure | undefined, error: unknown, now: number): void {
    const startMs = attempt.sentAt - attempt.call.startedAt
    const durationMs = now - attempt.sentAt
    this.records[Math.min(this.records.length, MAX_RECORDS - 1)] = {
      attempt: attempt.number,
      startMs,
      waitedMs: startMs - this.#lastEndMs,
      durationMs,
      failure: failure?.kind,
      status: attempt.status ?? failure?.status,
      error,
      replica: attempt.replica?.name,
    }
    this.busyMs += durationMs
    this.#lastEndMs = startMs + durationMs
  }
}

/** How a call that has settled went. */
export function reportOf<T>(call: Call<T>, now: number): CallEvent {
  const { result = 'success', history } = call
  const durationMs = now - call.startedAt
  return {
    type: 'call',
    name: call.dependency.settings.name,
    result,
    reason: call.reason,
    outcome: result === 'success' ? undefined : call.outcome,
    retryAfterMs: call.retryAfterMs,
    attempts: call.attempts,
    history: history?.records ?? [],
    waitedMs: Math.max(0, durationMs - (history?.busyMs ?? 0)),
    durationMs,
    safety: call.work.safety,
    method: call.work.method,
    origin: call.work.origin,
  }
}
