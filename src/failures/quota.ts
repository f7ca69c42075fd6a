// What a response says is left of a rate limit, in the IETF's drafts and in the older X-RateLimit headers.
import type { Quota } from '../limits/rate.ts'
import { type HeaderReader, NUMBER, serverNow } from './retry-after.ts'

// No window is 31 years long, so a larger number is a Unix time: in seconds, or from this times 1000 in milliseconds.
const MIN_UNIX_TIME = 1e9
const DATE = /\d{4}.*\d\d:\d\d/

/** Of several limits, the one nearest to running out. Malformed values say nothing. */
export function readQuota(header: HeaderReader): Quota | undefined {
  const field = header('ratelimit')
  if (field) return readField(field, header)
  for (const prefix of ['ratelimit', 'x-ratelimit']) {
    const remaining = header(`${prefix}-remaining`)
    if (remaining) return quotaOf(remaining, header(`${prefix}-reset`), header)
  }
}

/** The wait that a refusal's headers imply. With some quota left, it was another limit that refused. */
export function spentForMs(header: HeaderReader): number | undefined {
  const quota = readQuota(header) ?? quotaOf('0', header('ratelimit-reset') ?? header('x-ratelimit-reset'), header)
  return (quota?.remaining === 0 && quota.resetMs) || undefined
}

/** `limit=100, remaining=5, reset=30` in draft 7, and `"name";r=5;t=30, "other";r=…` since. */
function readField(field: string, header: HeaderReader): Quota | undefined {
  const text = field.replace(/"(\\.|[^"\\])*("|$)/g, '')
  const quotas = (text.includes('remaining=') ? [text] : text.split(',')).flatMap((item) => {
    const remaining = /\b(?:r|remaining)=([^\s;,]+)/.exec(item)?.[1]
    return quotaOf(remaining ?? '', /\b(?:t|reset)=([^\s;,]+)/.exec(item)?.[1], header) ?? []
  })
  return quotas.sort((a, b) => a.remaining - b.remaining || b.resetMs - a.resetMs)[0]
}

function quotaOf(remaining: string, reset: string | null | undefined, header: HeaderReader): Quota | undefined {
  const resetMs = reset ? msUntil(reset, header) : Number.NaN
  if (!NUMBER.test(remaining) || !Number.isFinite(resetMs)) return
  return { remaining: Math.floor(Number(remaining)), resetMs: Math.max(0, resetMs) }
}

function msUntil(reset: string, header: HeaderReader): number {
  if (!NUMBER.test(reset)) return DATE.test(reset) ? Date.parse(reset) - serverNow(header) : Number.NaN
  const value = Number(reset)
  if (value < MIN_UNIX_TIME) return value * 1000
  return (value < MIN_UNIX_TIME * 1000 ? value * 1000 : value) - serverNow(header)
}
