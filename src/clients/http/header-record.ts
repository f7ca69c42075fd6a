// axios, undici and the AWS SDK keep headers in a plain object. The user's callbacks get standard `Headers`.

/** axios marks a header that must not be sent with `false` or `null`. */
const isSent = (value: unknown) => value != null && value !== false

export function toHeaders(record: object): Headers {
  const headers = new Headers()
  for (const [name, values] of Object.entries(record)) {
    if (isSent(values) && !name.startsWith(':')) for (const value of [values].flat()) headers.append(name, value)
  }
  return headers
}

/** Makes `record` say what `headers` do. Names keep their case. */
export function copyHeaders(headers: Headers, record: Record<string, unknown>): void {
  const names = new Map(Object.keys(record).map((name) => [name.toLowerCase(), name]))
  for (const name of names.values()) {
    if (isSent(record[name]) && !name.startsWith(':') && !headers.has(name)) delete record[name]
  }
  for (const [name, value] of headers) record[names.get(name) ?? name] = value
}
