import { POLICY_DEFAULTS } from '../../engine/options.ts'
import { fail } from '../error.ts'
import type { RouteInput } from '../schema.ts'
import type { Location } from './context.ts'
import type { Directive } from './parse.ts'
import { count, MAX_TIME_MS, time } from './units.ts'

const READ_TIMEOUT_MS = 60_000
const GRPC_FAILOVER =
  'a gRPC call is a POST, so it fails over only if it never left; for methods that are safe to repeat, ' +
  'convert this file, and give their route "idempotent: true" and no "retryOn"'

/** The route's timeouts and retries, from `proxy_read_timeout` and the `proxy_next_upstream` family. */
export function retryPolicy({ scope, notes }: Location, pass: Directive, servers: number): Partial<RouteInput> {
  const read = <Value>(name: string, parse: (directive: Directive) => Value) => {
    const directive = scope.one(name)
    return directive && parse(directive)
  }
  const readMs = read('proxy_read_timeout', time) ?? READ_TIMEOUT_MS
  const next = scope.one('proxy_next_upstream')
  const place = next ?? pass
  const conditions = new Set(next?.args.map((condition) => condition.toLowerCase()) ?? ['error', 'timeout'])
  const retryOn = conditions.has('off') ? [] : [...conditions].flatMap((condition) => failures(place, condition))
  // Zero is nginx's "no limit" for both.
  const tries = conditions.has('off') ? 1 : read('proxy_next_upstream_tries', count) || undefined
  const retryWindowMs = read('proxy_next_upstream_timeout', time) || undefined

  // The deadline is the longest that nginx could have waited, so no request that it would serve is cut short.
  const nginxTries = Math.min(tries ?? servers, servers)
  const inTurn = readMs * (conditions.has('timeout') ? nginxTries : 1)
  const deadlineMs = Math.min(MAX_TIME_MS, retryWindowMs && nginxTries > 1 ? retryWindowMs + readMs : inTurn)

  // Asking the same server again would only delay a 403 or a 404.
  const onceEach = conditions.has('http_403') || conditions.has('http_404')
  const attempts = onceEach ? nginxTries : (tries ?? (servers > POLICY_DEFAULTS.attempts ? servers : undefined))

  const hazard = (message: string) => notes.add('hazard', place, message)
  if (conditions.has('non_idempotent')) {
    hazard('non_idempotent lets nginx run a POST twice; here a POST is resent only if it never left')
  }
  if (conditions.has('invalid_header') !== conditions.has('error') && retryOn.length > 0 && next) {
    notes.add('difference', next, 'invalid_header: an answer that is not HTTP counts as "error"')
  }
  if (nginxTries > 1) {
    hazard(
      `under nginx, an outage multiplies the load by up to ${nginxTries}, with no pause; here a budget bounds retries`,
    )
    if (conditions.has('timeout')) {
      hazard('nginx resends a PUT or DELETE that timed out, though the first may still land; the gateway does not')
    }
    if (scope.isGrpc) hazard(GRPC_FAILOVER)
    else if (!conditions.has('http_503'))
      hazard('a 503 does not fail over; add http_503 to proxy_next_upstream if it should')
    if (conditions.has('http_500'))
      hazard('http_500 repeats requests that hit a bug, and counts them against the server')
  }
  if (conditions.has('http_429')) notes.add('difference', place, 'http_429: the retry waits for Retry-After, or 1 s')
  if (attempts !== 1 && retryOn.length > 0) {
    notes.add('difference', place, 'nginx tries each server once; the gateway may try one again after a backoff')
  }

  return {
    deadlineMs,
    attemptTimeoutMs: readMs,
    idleMs: readMs === READ_TIMEOUT_MS ? undefined : readMs,
    attempts,
    retryOn,
    retryWindowMs,
  }
}

function failures(directive: Directive, condition: string): (string | number)[] {
  if (condition === 'error' || condition === 'timeout') return [condition]
  if (/^http_(403|404|429|500|502|503|504)$/.test(condition)) return [Number(condition.slice('http_'.length))]
  if (condition === 'invalid_header' || condition === 'non_idempotent') return []
  return fail(directive, `"${condition}" is not a condition of ${directive.name}`)
}
