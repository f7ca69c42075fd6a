import { timeoutError } from '../../base/abort.ts'
import { checkOptions, checkWork, FINITE, isObject } from '../../base/check.ts'
import { systemClock } from '../../base/clock.ts'
import { storageFollowsAwait } from '../../base/platform.ts'
import { Timer } from '../../base/timer.ts'
import { writesBegun } from '../../engine/attempt.ts'
import { isAbort } from '../../failures/classify-error.ts'
import { currentScope, runIn } from '../../scope/context.ts'
import type { Failure } from '../../scope/failure.ts'
import { Scope } from '../../scope/scope.ts'
import type { Write } from '../../scope/verdict.ts'

export interface FallbackOptions {
  /** How much of the surrounding deadline is kept for the spare. Default a third. */
  reserveMs?: number
}

/** The inside of the primary, which knows whether the spare could do its work a second time. */
class PrimaryScope extends Scope {
  hasGivenUp = false
  #standingWrites = 0
  readonly #writesBefore = writesBegun

  /** Where a scope cannot follow `await`, any write made meanwhile might be the primary's. */
  get mayHaveWritten(): boolean {
    return this.#standingWrites > 0 || (!storageFollowsAwait && writesBegun > this.#writesBefore)
  }

  override countWrite(write: Write, change: 1 | -1 = 1): void {
    if (!write.hasFailed) this.#standingWrites += change
    super.countWrite(write, change)
  }

  override reportGiveUp(failure: Failure): void {
    this.hasGivenUp = true
    super.reportGiveUp(failure)
  }

  /** Time kept for a spare that may not run would be wasted. */
  protected override ownDeadline(): number {
    return this.mayHaveWritten ? Infinity : this.deadline
  }
}

/**
 * Runs `spare` if `primary` fails, or has not answered when only the reserve is left of the surrounding deadline.
 * It does not once a write inside `primary` has taken effect, or may have.
 *
 * @example
 * const price = await withFallback(() => pricing.retry(load), () => cache.get(sku))
 */
export async function withFallback<A, B>(
  primary: () => A | PromiseLike<A>,
  spare: (cause: unknown) => B | PromiseLike<B>,
  options: FallbackOptions = {},
): Promise<A | B> {
  checkWork(primary)
  checkWork(spare)
  checkOptions(options, { reserveMs: FINITE })
  const parent = currentScope()
  const clock = parent?.clock ?? systemClock
  const now = clock.now()
  const endsAt = parent?.deadlineOn(clock) ?? Infinity
  const dueAt = endsAt === Infinity ? endsAt : endsAt - (options.reserveMs ?? (endsAt - now) / 3)
  const scope = new PrimaryScope(parent, clock, dueAt)
  const running = runIn(scope, async () => primary())
  let timer: Timer | undefined
  let cause: unknown
  try {
    const result = await new Promise<A>((resolve, reject) => {
      timer = new Timer({ onDue: () => scope.mayHaveWritten || reject(timeoutError()) })
      timer.setLimit(clock, dueAt, clock.now())
      running.then(resolve, reject)
    })
    // `createFetch` gives up by returning its last response.
    const hasFailed = isObject(result) && result.ok === false && (scope.hasGivenUp || Number(result.status) >= 500)
    if (!hasFailed || scope.mayHaveWritten) return result
    cause = result
  } catch (error) {
    if (scope.mayHaveWritten || isAbort(error)) throw error
    cause = error
  } finally {
    timer?.clear()
    // Closed while the primary still runs, the scope would free it from its deadline.
    const close = () => scope.close()
    running.then(close, close)
  }
  scope.seal()
  return spare(cause)
}
