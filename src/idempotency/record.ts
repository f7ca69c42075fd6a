import { Buffer } from 'node:buffer'
import { hash } from 'node:crypto'
import { checkFormat, FORMAT } from './store.ts'

export type ReplyHeaders = Record<string, string | string[]>

/** How work ended: an HTTP response, or what `runOnce` returned or threw. */
export type Result =
  | { kind: 'response'; status: number; headers: ReplyHeaders; body: string }
  | { kind: 'value'; value?: unknown }
  | { kind: 'error'; message: string }
  | { kind: 'not-kept'; status?: number }

/** What an operator needs to look into unfinished work. Dropped when it finishes. */
export interface Started {
  key: string
  /** Method and path, without the query. Absent for `runOnce`. */
  request?: string | undefined
  /** Milliseconds since 1970. */
  at: number
}

/** The value of a record. */
export interface Entry {
  fingerprint: string
  started?: Started
  result?: Result
}

export const encode = (entry: Entry): string => JSON.stringify({ format: FORMAT, ...entry })

export function decode(value: string): Entry {
  const entry = JSON.parse(value)
  checkFormat(entry.format, 'An idempotency record')
  return entry
}

/** 160 bits of SHA-256. A JSON array shows where it ends, so no two inputs run together. Part of the stored format. */
export function digest(parts: unknown[], bytes: Uint8Array | string = ''): string {
  const head = JSON.stringify(parts)
  return hash('sha256', typeof bytes === 'string' ? head + bytes : Buffer.concat([Buffer.from(head), bytes])).slice(
    0,
    40,
  )
}

/** The scope is stored only inside this hash, in case it is a secret. */
export const idOf = (scope: string, key: string): string => digest(['id', scope, key])

export const deriveKey = (id: string, step: string): string => digest(['step', id, step])

export const toBase64 = (bytes: Uint8Array): string =>
  Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength).toString('base64')

/** JSON of a parsed body or a message, the same whatever the order of its properties. */
export function canonicalJson(input: unknown): string {
  const text = JSON.stringify(input, (_, value) => {
    if (typeof value === 'bigint') return `${value}n`
    if (value instanceof Map || value instanceof Set || value instanceof URLSearchParams) return [...value]
    if (typeof value !== 'object' || value === null || Array.isArray(value)) return value
    return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
  })
  return text ?? ''
}
