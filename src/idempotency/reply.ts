import { Buffer } from 'node:buffer'
import { invitesRetry, writeVerdict } from '../failures/advice.ts'
import { OUTCOME } from '../failures/classify-status.ts'
import { IDEMPOTENT_REPLAYED, RETRY_AFTER } from '../http/headers.ts'
import { problemResponse } from '../http/problem.ts'
import { type ReplyHeaders, type Result, toBase64 } from './record.ts'

/** A whole response, with header names in lower case. */
export interface WholeResponse {
  status: number
  headers: ReplyHeaders
  body: Uint8Array
}

/** A response as a `reconcile` hook or an operator gives it. A body that is not text or bytes is sent as JSON. */
export interface SettledResponse {
  status: number
  headers?: ReplyHeaders
  body?: unknown
}

const LATER = { [RETRY_AFTER]: '1' }
const IN_DOUBT = { ...LATER, [OUTCOME]: 'unknown' }
const NEVER = writeVerdict('never')

const PROBLEMS = {
  'key-missing': [400, 'This request needs an Idempotency-Key header'],
  'key-invalid': [400, 'An Idempotency-Key is 1 to 255 printable ASCII characters, bare or in double quotes'],
  'caller-missing': [400, 'A request with an Idempotency-Key must say who is calling'],
  'request-too-large': [413, 'The body is too large for a request with an Idempotency-Key'],
  running: [409, 'A request with this Idempotency-Key is still running', LATER],
  conflict: [409, 'This request lost a race in the database, and nothing that it wrote was kept. Send it again', LATER],
  mismatch: [422, 'This Idempotency-Key was used for a different request'],
  'not-kept': [410, 'This request was carried out, but its response was too large to keep', NEVER],
  'outcome-unknown': [500, 'This request was interrupted, and may or may not have taken effect', NEVER],
  failed: [500, 'This request failed before its response was complete'],
  'rolled-back': [500, 'This request failed, and nothing that it wrote was kept'],
  misconfigured: [500, 'The Idempotency-Key could not be checked, so the request was not carried out'],
  'store-down': [503, 'The Idempotency-Key could not be checked, so the request was not carried out', LATER],
  'in-doubt': [503, 'This request may not have been committed. Send it again with the same Idempotency-Key', IN_DOUBT],
} satisfies Record<string, [number, string, Record<string, string>?]>

export type KeyProblem = keyof typeof PROBLEMS

export function problem(name: KeyProblem, members?: object): WholeResponse {
  const [status, title, headers]: [number, string, Record<string, string>?] = PROBLEMS[name]
  const answer = problemResponse({ type: `urn:stormless:idempotency:${name}`, title, status, ...members }, headers)
  return { ...answer, body: Buffer.from(answer.body) }
}

const CREDENTIALS =
  /(^|-)(cookie2?|authorization|authentication-info|api-key|(auth|access|refresh|id|session|security|[cx]srf)-token)$/
const OF_ONE_MESSAGE = /^(connection|keep-alive|transfer-encoding|trailer|upgrade|content-length|date)$/

/** Clients retry these statuses, which is no use once every retry gets the same answer. */
export function asFinal(reply: WholeResponse): WholeResponse {
  const { status, headers } = reply
  if (!invitesRetry(status) && status !== 409) return reply
  return { ...reply, headers: { ...headers, ...writeVerdict('never', (name) => headers[name]?.toString()) } }
}

/** Headers that were set before the work began, such as a request id, are set afresh for a replay and so not kept. */
export function toResult({ status, headers, body }: WholeResponse, setBefore: ReplyHeaders = {}): Result {
  const kept: ReplyHeaders = {}
  for (const [name, value] of Object.entries(headers)) {
    const isOwn = `${value}` !== setBefore[name]?.toString()
    if (isOwn && !OF_ONE_MESSAGE.test(name) && !CREDENTIALS.test(name)) kept[name] = value
  }
  return { kind: 'response', status, headers: kept, body: toBase64(body) }
}

/** Takes `result` over, headers included. */
export function replay(result: Result): WholeResponse {
  if (result.kind !== 'response') return problem('not-kept', { originalStatus: 'status' in result && result.status })
  const { status, headers } = result
  headers[IDEMPOTENT_REPLAYED] = 'true'
  return asFinal({ status, headers, body: Buffer.from(result.body, 'base64') })
}

export function settledResult({ status, headers = {}, body = '' }: SettledResponse): Result {
  if (!Number.isInteger(status) || status < 200 || status > 599) {
    throw new TypeError(`A settled response needs a status from 200 to 599, not ${status}`)
  }
  const checked = new Headers(Object.entries(headers).map(([name, value]) => [name, `${value}`] as [string, string]))
  const isJson = typeof body !== 'string' && !(body instanceof Uint8Array)
  if (isJson && !checked.has('content-type')) checked.set('content-type', 'application/json')
  const bytes = body instanceof Uint8Array ? body : Buffer.from(isJson ? JSON.stringify(body) : (body as string))
  return toResult({ status, headers: Object.fromEntries(checked), body: bytes })
}

export const mayHaveBody = (status: number): boolean => status !== 204 && status !== 205 && status !== 304
