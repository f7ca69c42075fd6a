import { Scope, type WriteCount } from '../scope/scope.ts'
import type { Attempt } from './attempt.ts'
import type { Failure } from './failure.ts'

/** Every write that this process has begun, for platforms where a scope cannot follow `await`. */
export let writesBegun = 0

// Not for ever: a timer or pool first made inside a failed attempt keeps that attempt's scope for good.
const STRAGGLER_MS = 60_000

/** The inside of an attempt. It counts the attempt's own write and those of the calls that it makes. */
export class AttemptScope<T> extends Scope {
  /** Time with a write in flight inside, which the default deadline does not count. */
  writingMs = 0
  readonly #attempt: Attempt<T>
  #supersededUntil: number | undefined
  /** Keys that earlier attempts sent and this one has not yet. */
  #owedKeys: Set<string> | undefined
  #writesInFlight = 0
  #writingSince = 0

  constructor(attempt: Attempt<T>) {
    super(undefined, attempt.clock, Infinity, attempt.call.settings.layer === 'here' ? 'above' : undefined)
    this.#attempt = attempt
    this.closed = attempt.closed
  }

  override get parent(): Scope | undefined {
    return this.#attempt.call.parent
  }

  /** Whether a write that could not be sent again is in flight. */
  get isWriting(): boolean {
    return this.#isUnkeyedWrite || this.#writesInFlight > 0
  }

  /** Whether a call inside has written, so that the attempt's own failure proves nothing. */
  get wroteBelow(): boolean {
    const isRead = this.#attempt.call.work.safety === 'safe'
    return this.unrepeatable > (this.#isUnkeyedWrite ? 1 : 0) || (isRead && this.writes > 0)
  }

  get #isUnkeyedWrite(): boolean {
    const { safety } = this.#attempt.call.work
    return safety === 'unsafe' || safety === 'idempotent'
  }

  /** The attempt is about to be sent. */
  begin(): void {
    const { keysSent, work } = this.#attempt.call
    if (keysSent) this.#owedKeys = new Set(keysSent.keys())
    if (work.safety === 'safe') return
    writesBegun++
    this.parent?.countInFlight(1)
    this.#countOwnWrite(1)
  }

  /** Settles the count of writes, and returns the failure with the outcome that can really be proved. */
  conclude(failure: Failure | undefined): Failure | undefined {
    const { call, unsent, abandoned } = this.#attempt
    const { safety, key, opaque } = call.work
    let outcome = unsent ? 'not-sent' : failure?.outcome
    if (this.wroteBelow || (opaque && outcome === 'not-sent')) outcome = 'unknown'
    // The HTTP client may have a timeout of its own.
    const mayYetLand = abandoned || (failure?.kind === 'timeout' && failure.status === undefined)
    if (outcome === 'not-sent') this.#countOwnWrite(-1)
    else if (safety === 'idempotent' && !mayYetLand) this.countWrite({ writes: 0, unrepeatable: -1 })
    else if (safety === 'keyed' && key && outcome === 'failed')
      this.countWrite({ writes: 0, unrepeatable: 0, keyed: -1 })
    if (safety !== 'safe') this.parent?.countInFlight(-1)
    return failure && outcome && outcome !== failure.outcome ? { ...failure, outcome } : failure
  }

  /** Another attempt will do its work again, so whatever it left running must not write. */
  supersede(now: number): void {
    this.#supersededUntil = now + STRAGGLER_MS
  }

  override countWrite(count: WriteCount): void {
    const { call } = this.#attempt
    if (count.key !== undefined) {
      call.keysSent ??= new Map()
      const sent = (call.keysSent.get(count.key) ?? 0) + count.writes
      if (sent > 0) call.keysSent.set(count.key, sent)
      else call.keysSent.delete(count.key)
      this.#owedKeys?.delete(count.key)
    }
    super.countWrite(count)
  }

  override countInFlight(change: 1 | -1): void {
    const { call } = this.#attempt
    super.countInFlight(change)
    if (!call.settings.deadlineIsDefault) return
    const now = this.clock.now()
    if (this.#writesInFlight === 0) this.#writingSince = now
    this.#writesInFlight += change
    if (this.#writesInFlight > 0) return
    this.writingMs += now - this.#writingSince
    call.watchAttempt(now)
  }

  override acceptsWrite(key: string | undefined): boolean {
    // A new key, before the old ones have all come again, is an old write under a new name.
    const isNew = key !== undefined && !this.#attempt.call.keysSent?.has(key)
    const renamed = isNew && !this.closed && !!this.#owedKeys?.size
    return !renamed && !this.#isSuperseded() && super.acceptsWrite(key)
  }

  override isSpent(): boolean {
    // Its slot is handed on before its call decides whether to retry, perhaps to a write from inside that must count.
    const isDecided = this.#supersededUntil !== undefined || this.#attempt.call.result !== undefined
    return this.closed && isDecided && !this.#isSuperseded()
  }

  protected override ownDeadline(forBody: boolean): number {
    return this.#attempt.ownDeadline(forBody)
  }

  #isSuperseded(): boolean {
    return this.#supersededUntil !== undefined && this.clock.now() < this.#supersededUntil
  }

  #countOwnWrite(writes: 1 | -1): void {
    const { safety, key } = this.#attempt.call.work
    if (safety === 'safe') return
    // A key makes the write safe for this call to repeat, so only the scopes around the call count it.
    if (safety !== 'keyed') this.countWrite({ writes, unrepeatable: writes })
    else if (key) this.parent?.countWrite({ writes, unrepeatable: 0, key, keyed: writes })
    else this.parent?.countWrite({ writes, unrepeatable: writes })
  }
}
