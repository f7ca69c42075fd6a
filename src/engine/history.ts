import type { AttemptOwner, Sending } from './attempt.ts'
import type { AttemptRecord, CallEvent } from './events.ts'
import type { CallEnd, Meaning } from './work.ts'

const MAX_RECORDS = 50

/** A call's ended attempts. Bounded, since a call may poll or probe for as long as it likes. */
export class History {
  records: AttemptRecord[] | undefined
  /** Time spent in attempts. */
  busyMs = 0
  readonly #startedAt: number
  #lastEndedAt: number

  constructor(startedAt: number) {
    this.#startedAt = this.#lastEndedAt = startedAt
  }

  add<T>({ number, sentAt, replica }: Sending<T>, meaning: Meaning | undefined, error: unknown, now: number): void {
    const record = {
      attempt: number,
      startMs: sentAt - this.#startedAt,
      waitedMs: sentAt - this.#lastEndedAt,
      durationMs: now - sentAt,
      failure: meaning?.failure?.kind,
      status: meaning?.status ?? meaning?.failure?.status,
      error,
      replica: replica?.name,
    }
    // An array that starts empty takes room for seventeen.
    if (this.records) this.records[Math.min(this.records.length, MAX_RECORDS - 1)] = record
    else this.records = [record]
    this.busyMs += record.durationMs
    this.#lastEndedAt = now
  }
}

export function eventOf<T>(
  { dependency, work, reason, outcome, failure, attempts }: CallEnd & AttemptOwner<T>,
  result: CallEvent['result'],
  durationMs: number,
  history: History | undefined,
): CallEvent {
  return {
    type: 'call',
    name: dependency.settings.name,
    result,
    reason,
    outcome: result === 'success' ? undefined : outcome,
    retryAfterMs: failure?.retryAfterMs,
    attempts,
    history: history?.records ?? [],
    waitedMs: Math.max(0, durationMs - (history?.busyMs ?? 0)),
    durationMs,
    safety: work.safety,
    method: work.method,
    origin: work.origin,
  }
}
