import { randomUUID } from 'node:crypto'
import { DAY_MS } from '../base/clock.ts'
import { type UnknownOutcome, unknownOutcome } from './machine.ts'
import { decode, encode, idOf, type Result, type Started } from './record.ts'
import { type SettledResponse, settledResult } from './reply.ts'
import type { Store } from './store.ts'

/** The response of a request that took effect, the value of `runOnce` work that did, or `'rerun'` if it did not. */
export type Resolution = SettledResponse | { value: unknown } | 'rerun'

const RESOLVING_LEASE_MS = 10_000

/**
 * The outcomes that nobody knows, oldest first. Scopes are not stored, but `scope` picks out one caller's.
 *
 * @example
 * for (const { id, key, request, startedAt } of await listUnknown(store)) console.log(id, key, request, startedAt)
 */
export async function listUnknown(store: Store, { scope }: { scope?: string } = {}): Promise<UnknownOutcome[]> {
  const outcomes: UnknownOutcome[] = []
  for (const id of await store.unknown()) {
    const record = await store.read(id)
    if (record?.state !== 'unknown') continue
    const outcome = unknownOutcome(id, decode(record.value).started as Started)
    if (scope === undefined || idOf(`${scope}`, outcome.key) === id) outcomes.push(outcome)
  }
  return outcomes.sort((a, b) => a.startedAt.getTime() - b.startedAt.getTime())
}

/**
 * Settles an unknown outcome. False if it is no longer unknown, and then nothing is changed.
 *
 * @example
 * await resolveUnknown(store, id, charge ? { status: 201, body: charge } : 'rerun')
 */
export async function resolveUnknown(
  store: Store,
  id: string,
  resolution: Resolution,
  { ttlMs = DAY_MS }: { ttlMs?: number } = {},
): Promise<boolean> {
  const record = await store.read(id)
  if (record?.state !== 'unknown') return false
  const { fingerprint, started } = decode(record.value)
  const result = resolution === 'rerun' ? undefined : toResult(resolution, started as Started)
  const settled = result && encode({ fingerprint, result })

  // Taking the record over fails if its first owner has come back meanwhile.
  const owner = randomUUID()
  const claimed = await store.claim(id, {
    owner,
    value: record.value,
    leaseMs: RESOLVING_LEASE_MS,
    replacing: record.owner,
  })
  if (claimed?.owner !== owner) return false
  if (settled) return store.finish(id, owner, settled, ttlMs)
  await store.release(id, owner)
  return true
}

function toResult(resolution: Exclude<Resolution, 'rerun'>, { request }: Started): Result {
  if (request) return settledResult(resolution as SettledResponse)
  if (Object.hasOwn(resolution, 'value')) return { kind: 'value', value: (resolution as { value: unknown }).value }
  throw new TypeError("This key belongs to runOnce, so settle it with { value } or 'rerun'")
}
