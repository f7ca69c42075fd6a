import type { Clock } from '../base/clock.ts'
import { Scope } from '../scope/scope.ts'
import { type Verdict, verdictOf, type Write } from '../scope/verdict.ts'

/** What an attempt tells its scope, and hears from it. */
export interface ScopeOwner {
  readonly parent: Scope | undefined
  ownDeadline(forBody: boolean): number
  countInFlight(change: 1 | -1): void
}

/** The inside of an attempt. It sees every run of its code, so it can tell whether a key is the same each time. */
export class AttemptScope extends Scope {
  readonly #attempt: ScopeOwner
  /** How often each key has left, over all attempts of the call. */
  readonly #sentKeys: Map<string, number>
  /** Keys that earlier attempts sent and this one has not yet. */
  readonly #owedKeys: Set<string> | undefined

  constructor(attempt: ScopeOwner, clock: Clock, sentKeys: Map<string, number>, retriesHere: boolean) {
    super(undefined, clock, Infinity, retriesHere ? 'above' : undefined)
    this.#attempt = attempt
    this.#sentKeys = sentKeys
    if (sentKeys.size > 0) this.#owedKeys = new Set(sentKeys.keys())
  }

  override get parent(): Scope | undefined {
    return this.#attempt.parent
  }

  override objectionTo(write: Write): string | undefined {
    // A new key, before the old ones have all come again, is an old write under a new name.
    const isNew = write.key !== undefined && !this.#sentKeys.has(write.key)
    if (!isNew || this.closed || !this.#owedKeys?.size) return super.objectionTo(write)
    return 'The attempt before this one sent its write with another idempotency key'
  }

  override countWrite(write: Write, change: 1 | -1 = 1): void {
    if (write.key !== undefined) {
      const times = (this.#sentKeys.get(write.key) ?? 0) + change
      if (times > 0) this.#sentKeys.set(write.key, times)
      else this.#sentKeys.delete(write.key)
      this.#owedKeys?.delete(write.key)
    }
    super.countWrite(write, change)
  }

  override countInFlight(change: 1 | -1): void {
    super.countInFlight(change)
    this.#attempt.countInFlight(change)
  }

  protected override judge(write: Write): Verdict {
    return verdictOf(write, write.key !== undefined)
  }

  protected override ownDeadline(forBody: boolean): number {
    return this.#attempt.ownDeadline(forBody)
  }
}
