/**
 * Whether work that failed may run again.
 *
 * - `now`: yes.
 * - `later`: retrying was already tried or refused below, so only a batch job comes back.
 * - `never`: something inside may have taken effect, and would again.
 */
export type Verdict = 'now' | 'later' | 'never'

export const worstVerdict = (a: Verdict, b: Verdict = 'now'): Verdict => (a === 'never' || b === 'now' ? a : b)

/**
 * - `safe`: a read, or declared safe to repeat.
 * - `keyed`: a write with an idempotency key.
 * - `idempotent`: PUT or DELETE. Safe to repeat unless we abandoned it, for then it may land after a later write.
 * - `unsafe`: repeated only if it provably never left.
 */
export type Safety = 'safe' | 'keyed' | 'idempotent' | 'unsafe'

/** A write that has left. */
export interface Write {
  readonly safety: Exclude<Safety, 'safe'>
  /** Its idempotency key, if its author chose it. One that we made up would differ on another run. */
  readonly key?: string
  /** Whatever it was going to do, it has done. */
  readonly isOver?: boolean
  /** It was answered with a refusal or a failure, so it took no effect. */
  readonly hasFailed?: boolean
  /** We did not see it leave, so it does not free a request from its deadline. */
  readonly isSuspected?: boolean
}

export const SUSPECTED_WRITE: Write = { safety: 'unsafe', isSuspected: true }

/** What a write means for the code that made it. `keyIsStable`: another run is known to send the same key. */
export function verdictOf({ safety, isOver }: Write, keyIsStable: boolean): Verdict {
  const isHarmless = safety === 'keyed' ? keyIsStable : safety === 'idempotent' && isOver
  return isHarmless ? 'now' : 'never'
}
