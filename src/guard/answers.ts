import type { HeaderReader } from '../failures/retry-after.ts'
import { IDEMPOTENT_REPLAYED, OVERLOADED, RETRY_AFTER, RETRY_LATER, SHOULD_RETRY } from '../http/headers.ts'

/** The status that a response should have, and the headers to set on it. */
export interface Amendment {
  readonly status: number
  readonly headers: Readonly<Record<string, string>>
}

/** A whole response that the guard gives in the handler's place. */
export interface GuardAnswer extends Amendment {
  readonly body: string
}

const TITLES: Record<number, string> = {
  503: 'Service Unavailable',
  504: 'Gateway Timeout',
}

/** An RFC 9457 problem. */
const problem = (status: number, detail: string, headers: GuardAnswer['headers']): GuardAnswer => ({
  status,
  headers: { 'content-type': 'application/problem+json', ...headers },
  body: JSON.stringify({ title: TITLES[status], status, detail }),
})

export const SHED = problem(503, 'The service is overloaded, and did not start on this request.', {
  [OVERLOADED]: 'true',
  [RETRY_AFTER]: '1',
})

// Another attempt would have no more time than this one, but a batch job's next may.
export const tooLate = (minMs: number) =>
  problem(504, `The request had less than ${minMs} ms left, so the service did not start on it.`, {
    [SHOULD_RETRY]: 'false',
    [RETRY_LATER]: 'true',
  })

const EXPOSE = 'access-control-expose-headers'
const READ_BY_CLIENTS = [SHOULD_RETRY, RETRY_LATER, OVERLOADED, RETRY_AFTER, IDEMPOTENT_REPLAYED]

/** A browser hides a cross-origin response's headers from scripts, unless the response lists them. */
export function exposeToBrowsers(header: HeaderReader, added: Record<string, string>): void {
  if (!header('access-control-allow-origin')) return
  const listed = header(EXPOSE)
  const known = listed?.toLowerCase().split(/\s*,\s*/)
  const hidden = READ_BY_CLIENTS.filter((name) => (added[name] ?? header(name)) && !known?.includes(name))
  if (hidden.length > 0) added[EXPOSE] = (listed ? [listed, ...hidden] : hidden).join(', ')
}
