// Errors that carry a server's answer, and the vendors whose answers mean more than their status.
import { BROKEN, type Failure, TIMED_OUT } from '../scope/failure.ts'
import { worstVerdict } from '../scope/verdict.ts'
import { asHttpHeaders, readVerdict } from './advice.ts'
import { classifyStatus, statusFailure } from './classify-status.ts'
import type { ErrorLike } from './error-like.ts'
import { type HeaderReader, readRetryAfterMs } from './retry-after.ts'

export interface ErrorAnswer {
  readonly status: number
  readonly header: HeaderReader
}

/** The failing HTTP answer that an error reports, if it reports one. */
export function answerOf(error: ErrorLike): ErrorAnswer | undefined {
  const answer = error.response ?? error.$response ?? error
  const { statusCode, headers } = answer
  const status = statusCode ?? answer.status
  // A successful status can sit on an error about its body.
  if (typeof status !== 'number' || status < 300) return
  // Octokit gives a network failure the status 500.
  if (status === 500 && !headers && error.cause) return
  return {
    status,
    header: (name) => (typeof headers?.get === 'function' ? headers.get(name) : headers?.[name])?.toString(),
  }
}

/** OpenAI's code for a 429 that waiting does not mend: the account has no credit. */
export const OUT_OF_QUOTA = 'insufficient_quota'

export function classifyAnswer(error: ErrorLike, answer: ErrorAnswer): Failure | undefined {
  if (error.code === OUT_OF_QUOTA) return
  return (error.$response && awsFailure(error, answer)) || classifyStatus(answer.status, answer.header)
}

const AWS_THROTTLING =
  /Throttl|^(SlowDown|PriorRequestNotComplete|(Bandwidth|Request)LimitExceeded|(LimitExceeded|ProvisionedThroughputExceeded|TooManyRequests|TransactionInProgress)Exception)$/
const AWS_TIMEOUT = /^RequestTimeout(Exception)?$/

/** What AWS's SDK retries beyond the usual statuses. Most of it comes with status 400. */
function awsFailure({ name, message, $retryable, $metadata }: ErrorLike, { status, header }: ErrorAnswer) {
  if ($retryable?.throttling || AWS_THROTTLING.test(String(name))) return statusFailure(status, header, 'throttled')
  if (AWS_TIMEOUT.test(String(name))) return statusFailure(status, header, 'timeout')
  // The SDK signs the next attempt afresh, with the clock or the credentials that it has just corrected.
  const signedBadly =
    $metadata?.clockSkewCorrected || $metadata?.credentialsInvalidated || /Signature expired/.test(String(message))
  if (status === 500 || $retryable || signedBadly) return statusFailure(status, header)
}

/** With its own retries left on, AWS's SDK has already been the one layer that retries. */
export const withAwsRetries = ({ $metadata }: ErrorLike, failure: Failure | undefined): Failure | undefined =>
  failure && Number($metadata?.attempts) > 1 ? { ...failure, verdict: worstVerdict('later', failure.verdict) } : failure

const GRPC: Record<number, Failure> = {
  4: TIMED_OUT, // DEADLINE_EXCEEDED
  14: BROKEN, // UNAVAILABLE
}

export function grpcFailure(error: ErrorLike): Failure | undefined {
  const failure = typeof error.code === 'number' && 'details' in error ? GRPC[error.code] : undefined
  const trailer = failure && asHttpHeaders((name) => error.metadata?.get(name)[0]?.toString())
  return trailer && { ...failure, retryAfterMs: readRetryAfterMs(trailer), verdict: readVerdict(trailer) }
}
