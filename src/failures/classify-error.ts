import { BROKEN, FAILED, type Failure, NOT_SENT, TIMED_OUT } from '../engine/failure.ts'
import { RetryError } from '../engine/retry-error.ts'
import { classifyStatus, statusFailure } from './classify-status.ts'
import type { HeaderReader } from './retry-after.ts'

/** The fields that common clients put on their errors. */
interface ErrorLike {
  name?: unknown
  type?: unknown
  message?: unknown
  code?: unknown
  syscall?: unknown
  cause?: unknown
  detail?: unknown
  details?: unknown
  errors?: unknown
  status?: unknown
  statusCode?: unknown
  headers?: Record<string, unknown>
  response?: ErrorLike
  $response?: ErrorLike
}

const MAX_CAUSES = 8
const CONFLICT: Failure = { kind: 'conflict', outcome: 'failed' }
const GRPC_UNAVAILABLE = 14

// Codes of Node, undici, Bun, PostgreSQL (SQLSTATE), MySQL, SQLite and Prisma.
const BY_CODE: [RegExp, Failure][] = [
  [/^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|ConnectionRefused|57P03|53300)$/, NOT_SENT],
  [/^(ETIMEDOUT|ECONNABORTED|UND_ERR_(HEADERS|BODY)_TIMEOUT)$/, TIMED_OUT],
  [/^(ECONNRESET|EPIPE|E(HOST|NET)(UNREACH|DOWN)|UND_ERR_SOCKET|ConnectionClosed|57P0[12]|0800[0136])$/, BROKEN],
  [/^(40001|40P01|ER_LOCK_DEADLOCK|SQLITE_BUSY\w*|P2034)$/, CONFLICT],
]
// For errors with neither code nor cause: those of browsers, Deno, pg, ky and the SDKs.
const BY_TEXT: [RegExp, Failure][] = [
  [/^TimeoutError:|: (Request timed out|Query read timeout|timeout exceeded when trying to connect)/, TIMED_OUT],
  [/^TypeError: (Failed to fetch|Load failed|NetworkError|error sending request(?!.*(certif|redirect)))/, BROKEN],
  [/: (Connection terminated (unexpectedly|due to)|Network Error$)/, BROKEN],
]
// AWS reports most rate limits with status 400.
const AWS_THROTTLING = /Throttl|^(ProvisionedThroughputExceededException|RequestLimitExceeded|SlowDown)$/

const match = (table: [RegExp, Failure][], text: string) => table.find(([pattern]) => pattern.test(text))?.[1]

export const isAbort = (thrown: unknown) => thrown instanceof Error && thrown.name === 'AbortError'

function headerReader(headers: ErrorLike['headers']): HeaderReader {
  return (name) => (typeof headers?.get === 'function' ? headers.get(name) : headers?.[name])?.toString()
}

/** The transient failure that a thrown value stands for, if any. */
export function classifyError(thrown: unknown, depth = 0): Failure | undefined {
  if (!thrown || typeof thrown !== 'object' || depth > MAX_CAUSES) return
  if (thrown instanceof RetryError) return thrown.failure
  const error: ErrorLike = thrown
  if (isAbort(error)) return

  const answer = error.response ?? error.$response ?? error
  const status = answer.statusCode ?? answer.status
  // A successful status can sit on an error about its body.
  if (typeof status === 'number' && status >= 300) {
    const header = headerReader(answer.headers)
    const throttled = error.$response && AWS_THROTTLING.test(String(error.name))
    return throttled ? statusFailure(status, header, 'throttled') : classifyStatus(status, header)
  }

  if (Array.isArray(error.errors) && error.errors.length > 0) {
    const failures = error.errors.map((each) => classifyError(each, depth + 1))
    if (!failures.every(Boolean)) return
    return failures.every((failure) => failure?.outcome === 'not-sent') ? NOT_SENT : BROKEN
  }

  if (error.syscall === 'connect') return NOT_SENT
  if (error.code === GRPC_UNAVAILABLE && 'details' in error) return BROKEN
  const byCode = typeof error.code === 'string' && match(BY_CODE, error.code)
  if (byCode) return byCode
  // The cause outranks its wrapper: "fetch failed" also wraps bad certificates and redirect loops.
  const cause = error.cause ?? (error.type === 'StripeConnectionError' ? error.detail : undefined)
  return cause ? classifyError(cause, depth + 1) : match(BY_TEXT, `${error.name}: ${error.message}`)
}

/** Decides whether an error, or a response with status 400 or above, is transient. `undefined` keeps the default. */
export type RetryOn = (failure: unknown) => boolean | undefined

/** Applies the user's classifier on top of ours. `forced` is the failure to assume when only the user sees one. */
export function overrule(verdict: boolean | undefined, ours: Failure | undefined, forced = FAILED) {
  if (verdict === undefined) return ours
  if (Object(verdict) instanceof Promise) throw new TypeError('Option `retryOn` must return its answer, not a promise')
  return verdict ? (ours ?? forced) : undefined
}
