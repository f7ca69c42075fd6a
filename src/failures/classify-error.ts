import { BROKEN, type Failure, NOT_SENT } from '../scope/failure.ts'
import { DATABASES, withMongoLabels } from './databases.ts'
import { causeOf, type ErrorLike, lookUp, MAX_CAUSES } from './error-like.ts'
import { NETWORK, UNEXPLAINED } from './network.ts'
import { failedToConnect } from './platform.ts'
import { RetryError } from './retry-error.ts'
import { answerOf, classifyAnswer, grpcFailure, withAwsRetries } from './vendors.ts'

// By name alone: under Jest, what Node throws is no instance of `Error`.
export const isAbort = (thrown: unknown) => (thrown as ErrorLike | undefined)?.name === 'AbortError'

/** The transient failure that a thrown value stands for, if any. */
export function classifyError(thrown: unknown): Failure | undefined {
  try {
    return withAwsRetries(Object(thrown), classify(thrown, 0))
  } catch {
    // Anything can be thrown, and what cannot even be read is no failure that we know.
    return undefined
  }
}

function classify(thrown: unknown, depth: number): Failure | undefined {
  if (!thrown || typeof thrown !== 'object' || depth > MAX_CAUSES) return
  if (thrown instanceof RetryError) return thrown.failure
  const error: ErrorLike = thrown
  if (isAbort(error)) return

  const answer = answerOf(error)
  if (answer) return classifyAnswer(error, answer)

  if (Array.isArray(error.errors) && error.errors.length > 0) {
    const failures = error.errors.map((each) => classify(each, depth + 1))
    if (!failures.every(Boolean)) return
    return failures.every((failure) => failure?.outcome === 'not-sent') ? NOT_SENT : BROKEN
  }

  const cause = causeOf(error)
  // An SDK may take a give-up for a timeout of its own.
  if (cause instanceof RetryError) return cause.failure
  const failure = classifyAlone(error) ?? (cause ? classify(cause, depth + 1) : lookUp(UNEXPLAINED, error))
  return failure && failedToConnect(error) ? NOT_SENT : withMongoLabels(error, failure)
}

function classifyAlone(error: ErrorLike): Failure | undefined {
  if (error.syscall === 'connect') return NOT_SENT
  // `Response.error()`, which is how a mock says that the network failed.
  if (error.type === 'error' && error.status === 0) return BROKEN
  return grpcFailure(error) ?? lookUp(NETWORK, error) ?? lookUp(DATABASES, error)
}
