import type { HeaderReader } from '../failures/retry-after.ts'
import { REQUEST_ATTEMPT, REQUEST_NONCE, REQUEST_RETRY, REQUEST_TIMEOUT } from './headers.ts'

export const GRPC_TIMEOUT = 'grpc-timeout'
const MILLISECOND_ALIASES = ['connect-timeout-ms', 'x-envoy-expected-rq-timeout-ms']
const MILLISECOND_TIMEOUTS = [REQUEST_TIMEOUT, ...MILLISECOND_ALIASES]
const GRPC_UNIT_MS: Record<string, number> = { H: 3_600_000, M: 60_000, S: 1000, m: 1, u: 1e-3, n: 1e-6 }

/** Every request header that describes one hop's attempt, and so must not be passed on as it is. */
export const ATTEMPT_HEADERS = [...MILLISECOND_TIMEOUTS, GRPC_TIMEOUT, REQUEST_ATTEMPT, REQUEST_RETRY, REQUEST_NONCE]

/** The time that the caller will wait: the shortest that it names, or `Infinity`. Malformed values are ignored. */
export function readTimeoutMs(header: HeaderReader): number {
  let shortest = Infinity
  for (const name of MILLISECOND_TIMEOUTS) {
    const text = header(name)
    if (!text) continue
    // A header sent twice arrives as a list. `split` is slow even when it finds nothing.
    for (const item of text.includes(',') ? text.split(',') : [text]) {
      if (/^\s*\d{1,10}(\.\d+)?\s*$/.test(item)) shortest = Math.min(shortest, Number(item))
    }
  }
  const grpc = header(GRPC_TIMEOUT)?.match(/^(\d{1,8})([HMSmun])$/)
  return grpc ? Math.min(shortest, Number(grpc[1]) * (GRPC_UNIT_MS[grpc[2] as string] as number)) : shortest
}

/** The time that is left, `ms`, under each name other than ours that the caller used: the next hop may know only that. */
export function timeoutAliases(header: HeaderReader, ms: string): [name: string, value: string][] {
  const aliases: [string, string][] = []
  for (const name of MILLISECOND_ALIASES) if (header(name)) aliases.push([name, ms])
  // gRPC allows 8 digits.
  if (header(GRPC_TIMEOUT))
    aliases.push([GRPC_TIMEOUT, ms.length <= 8 ? `${ms}m` : `${Math.min(Math.floor(+ms / 1000), 1e8 - 1)}S`])
  return aliases
}

/** Whether a layer above retries, so that this one should fail fast. */
export const readRetriedAbove = (header: HeaderReader): boolean => header(REQUEST_RETRY) === 'none'

/** Whether the request repeats an earlier one. */
export const readIsRetry = (header: HeaderReader): boolean => Number(header(REQUEST_ATTEMPT) ?? 1) > 1
