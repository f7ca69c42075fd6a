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
  /** Absent in records of version 0.1. */
  leaseMs?: number
}

/** The value of a record. */
export interface Entry {
  fingerprint: string
  started?: Started
  result?: Result
}

export const encode = ({ fingerprint, started, result }: Entry): string =>
  JSON.stringify({ format: FORMAT, fingerprint, started, result })

export function decode(value: string): Entry {
  const entry = JSON.parse(value)
  checkFormat(entry.format, 'An idempotency record')
  return entry
}

/** 160 bits of SHA-256. A JSON array shows where it ends, so no two inputs run together. Part of the stored format. */
export function digest(parts: unknown[], bytes: Uint8Array | string = ''): string {
  const head = JSON.stringify(parts)
  const input = typeof bytes === 'string' ? head + bytes : Buffer.concat([Buffer.from(head), bytes])
  return hash('sha256', input).slice(0, 40)
}

/** The scope is stored only inside this hash, in case it is a secret. */
export const idOf = (scope: string, key: string): string => digest(['id', scope, key])

export const deriveKey = (id: string, step: string): string => digest(['step', id, step])

export const toBase64 = (bytes: Uint8Array): string =>
  Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength).toString('base64')

/** JSON of a parsed body or a message, the same whatever the order of its properties. */
export const canonicalJson = (input: unknown): string => JSON.stringify(sorted(input)) ?? ''

// A copy, since JSON.stringify is several times slower with a replacer.
function sorted(value: unknown): unknown {
  if (typeof value === 'bigint') return `${value}n`
  if (typeof value !== 'object' || value === null) return value
  if (Array.isArray(value)) return value.map(sorted)
  if ('toJSON' in value && typeof value.toJSON === 'function') return sorted(value.toJSON())
  if (value instanceof Map || value instanceof Set || value instanceof URLSearchParams) return sorted([...value])
  // Inherits nothing, so `__proto__` is a name like any other.
  const copy = Object.create(NOTHING)
  for (const name of Object.keys(value).sort()) copy[name] = sorted((value as Record<string, unknown>)[name])
  return copy
}

const NOTHING = Object.create(null)
