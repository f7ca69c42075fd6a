/** Reads one header by its lower-case name. */
export type HeaderReader = (name: string) => string | null | undefined

export const NUMBER = /^\d+(\.\d+)?$/
const HTTP_DATE = /^[a-z]{3,9},? .+ \d\d:\d\d:\d\d /i

function parseHttpDate(text: string | null | undefined): number {
  if (!text || !HTTP_DATE.test(text)) return Number.NaN
  // The asctime form names no zone, and `Date.parse` would take it for local time.
  return Date.parse(/ \d{4}$/.test(text) ? `${text} GMT` : text)
}

/** The server's own clock is the one to judge its times by. `Date` gives whole seconds, and ours the rest if it agrees. */
export function serverNow(header: HeaderReader): number {
  const now = Date.now()
  const date = parseHttpDate(header('date')) || now
  return now >= date && now < date + 1000 ? now : date
}

/** The wait that a response asks for. Zero, past and malformed values ask for nothing. */
export function readRetryAfterMs(header: HeaderReader): number | undefined {
  const precise = header('retry-after-ms')?.trim() ?? ''
  const text = header('retry-after')?.trim() ?? ''
  let ms: number
  if (NUMBER.test(precise)) ms = Number(precise)
  else if (NUMBER.test(text)) ms = Number(text) * 1000
  else ms = parseHttpDate(text) - serverNow(header)
  return ms > 0 ? ms : undefined
}
