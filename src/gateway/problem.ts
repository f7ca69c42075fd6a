import { STATUS_CODES } from 'node:http'
import type { CallEnd } from '../engine/work.ts'
import { OVERLOADED, RETRY_AFTER } from '../http/headers.ts'
import { problemResponse } from '../http/problem.ts'
import type { Outcome, Reason } from '../scope/failure.ts'
import { isTimeout } from './proxy/policy.ts'

/** An error that the gateway answers by itself. Its text is fixed, so that no internal address can get into it. */
export interface Problem {
  readonly status: number
  /** A proxy error type of RFC 9209. */
  readonly error: string
  readonly detail?: string
  /** Why the gateway stopped trying. */
  readonly reason?: Reason
  /** Whether the request may have taken effect. Absent if it was refused before any attempt. */
  readonly outcome?: Outcome
  /** Names and values in turn. */
  readonly headers?: readonly string[]
}

const problem = (status: number, error: string, detail: string): Problem => ({ status, error, detail })
const badRequest = (status: number, detail: string) => problem(status, 'http_request_error', detail)

export const MALFORMED = badRequest(400, 'The request is not valid HTTP.')
export const BAD_PATH = badRequest(400, 'The path is malformed, or leads outside its route.')
export const BAD_HOST = badRequest(400, 'The request must have one valid Host header.')
export const SLOW_CLIENT = badRequest(408, 'The request did not arrive in time.')
export const BODY_TOO_LARGE = badRequest(413, 'The request body is larger than this route allows.')
export const HEADERS_TOO_LARGE = badRequest(431, 'The request headers are too large.')
export const UNKNOWN_CODING = badRequest(501, 'The only transfer coding supported is chunked.')
export const NO_GRPC_KEYS = badRequest(501, 'The gateway cannot keep idempotency keys for gRPC calls.')
export const NO_ROUTE = problem(404, 'destination_not_found', 'No route matches this request.')
export const NO_TOKEN = problem(404, 'destination_not_found', 'There is no such ACME token.')
export const READ_ONLY = { ...badRequest(405, 'An ACME token can only be read.'), headers: ['allow', 'GET, HEAD'] }
export const DENIED = problem(403, 'http_request_denied', 'Requests from this address are not allowed.')
const INTERNAL = problem(500, 'proxy_internal_error', 'The gateway failed.')
export const BAD_ANSWER = problem(502, 'http_protocol_error', "The upstream's answer is not valid HTTP.")
export const NO_ANSWER = problem(504, 'http_response_timeout', 'The upstream did not answer in time.')
const NO_CONNECTION = problem(504, 'connection_timeout', 'Connecting to the upstream took too long.')
const LOST = problem(502, 'connection_terminated', 'The connection to the upstream broke.')
const DOWN = problem(503, 'destination_unavailable', 'The upstream is down.')
const FULL = problem(503, 'connection_limit_reached', 'The upstream has too many requests waiting.')

const BY_CODE: [RegExp, Problem][] = [
  [/^(ECONNREFUSED|ENOENT)$/, problem(502, 'connection_refused', 'The upstream refused the connection.')],
  [/^(ENOTFOUND|EAI_)/, problem(502, 'dns_error', "The upstream's name does not resolve.")],
  [/^E(HOST|NET)(UNREACH|DOWN)$/, problem(502, 'destination_ip_unroutable', 'The upstream cannot be reached.')],
  [/^(ERR_SSL_|EPROTO$)/, problem(502, 'tls_protocol_error', 'The TLS handshake with the upstream failed.')],
  [/CERT|SIGNATURE/, problem(502, 'tls_certificate_error', "The upstream's certificate was not accepted.")],
  [/^ERR_BAD_RESPONSE$/, BAD_ANSWER],
  [/^ERR_NOT_HTTP2$/, problem(502, 'http_protocol_error', 'The upstream does not speak HTTP/2.')],
]

const comeBackIn = (ms: number) => [RETRY_AFTER, String(Math.max(1, Math.ceil(ms / 1000)))]

/** For a request that a rate limit would let in after `waitMs`. */
export const tooFrequent = (status: number, waitMs: number): Problem => ({
  ...problem(status, 'http_request_denied', 'Requests are coming faster than this route allows.'),
  headers: comeBackIn(waitMs),
})

/** An error that counts as a timeout of the connection. */
export const timedOut = (message: string) => Object.assign(new Error(message), { code: 'ETIMEDOUT' })

/** For an error of the connection to an upstream. */
export function connectionProblem(error: unknown, outcome: Outcome): Problem {
  const { code, name } = error as NodeJS.ErrnoException
  const known = BY_CODE.find(([pattern]) => pattern.test(code ?? name))?.[1]
  const timeout = outcome === 'not-sent' ? NO_CONNECTION : NO_ANSWER
  return { ...(known ?? (isTimeout(error) ? timeout : LOST)), outcome }
}

/** For a call that ended with no answer to pass on. */
export function callProblem(cause: unknown, { reason, outcome, failure }: CallEnd): Problem {
  if (!failure) return { ...INTERNAL, outcome: 'unknown' }
  const { retryAfterMs = 0 } = failure
  if (cause) return { ...connectionProblem(cause, outcome), reason }
  if (failure.kind === 'timeout') return { ...NO_ANSWER, reason, outcome }
  const retryAfter = comeBackIn(retryAfterMs)
  if (reason === 'overloaded') return { ...FULL, reason, outcome, headers: [...retryAfter, OVERLOADED, 'true'] }
  return { ...DOWN, reason, outcome, headers: retryAfter }
}

export const proxyStatus = ({ error }: Problem) => ({ 'proxy-status': `stormless; error=${error}` })

export function renderProblem(problem: Problem) {
  const { status, detail, reason, outcome, headers = [] } = problem
  const members = { title: STATUS_CODES[status], status, detail, reason, outcome }
  const answer = problemResponse(members, proxyStatus(problem))
  return { headers: [...Object.entries(answer.headers).flat(), ...headers], body: Buffer.from(answer.body) }
}
