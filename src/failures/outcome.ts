import { type Outcome, worstOutcome } from '../scope/failure.ts'
import { classifyError } from './classify-error.ts'
import { statusFailure } from './classify-status.ts'
import { causesOf, type ErrorLike } from './error-like.ts'
import { RetryError } from './retry-error.ts'
import { answerOf, type ErrorAnswer } from './vendors.ts'

/**
 * What became of work that failed, from the error that it threw, however that is wrapped, or from its `Response`.
 * Whatever cannot be proved is `unknown`: the work may have taken effect.
 *
 * @example
 * catch (error) { if (outcomeOf(error) === 'unknown') await reconcile(order) }
 */
export function outcomeOf(failed: unknown): Outcome {
  const errors = causesOf(failed)
  const giveUp = errors.find((error) => error instanceof RetryError)
  if (giveUp) return giveUp.outcome
  // A wrapper's status may be one that it made up, so the worst counts.
  const outcomes = errors.flatMap((error) => provenBy(error) ?? [])
  return outcomes.length > 0 ? outcomes.reduce(worstOutcome) : 'unknown'
}

function provenBy(error: ErrorLike): Outcome | undefined {
  const answer = answerOf(error)
  return answer ? outcomeOfAnswer(answer) : classifyError(error)?.outcome
}

export function outcomeOfAnswer({ status, header }: ErrorAnswer): Outcome {
  const { outcome, isUnproven } = statusFailure(status, header)
  return status < 400 || isUnproven ? 'unknown' : outcome
}
