import { writeVerdict } from '../failures/advice.ts'
import type { HeaderReader } from '../failures/retry-after.ts'
import { IDEMPOTENT_REPLAYED, OVERLOADED, RETRY_AFTER, RETRY_LATER, SHOULD_RETRY } from '../http/headers.ts'
import { type ProblemResponse, problemResponse } from '../http/problem.ts'

/** The status that a response should have, and the headers to set on it. */
export interface Amendment {
  readonly status: number
  readonly headers: Readonly<Record<string, string>>
}

export const SHED = problemResponse(
  {
    title: 'Service Unavailable',
    status: 503,
    detail: 'The service is overloaded, and did not start on this request.',
  },
  { [OVERLOADED]: 'true', [RETRY_AFTER]: '1' },
)

export function tooLate(minMs: number): ProblemResponse {
  const detail = `The request had less than ${minMs} ms left, so the service did not start on it.`
  // Another attempt would have no more time than this one, but a batch job's next may.
  return problemResponse({ title: 'Gateway Timeout', status: 504, detail }, writeVerdict('later'))
}

const EXPOSE = 'access-control-expose-headers'
const READ_BY_CLIENTS = [SHOULD_RETRY, RETRY_LATER, OVERLOADED, RETRY_AFTER, IDEMPOTENT_REPLAYED]

/**
 * A browser hides a cross-origin response's headers from scripts, unless the response lists them. The list grants
 * nothing without Access-Control-Allow-Origin, which a wrapper or a proxy may add only later.
 */
export function exposeToBrowsers(header: HeaderReader, added: Record<string, string>): void {
  const listed = header(EXPOSE)
  const known = listed?.toLowerCase().split(/\s*,\s*/)
  const hidden = READ_BY_CLIENTS.filter((name) => (added[name] ?? header(name)) && !known?.includes(name))
  if (hidden.length > 0) added[EXPOSE] = (listed ? [listed, ...hidden] : hidden).join(', ')
}
