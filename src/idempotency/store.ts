import type { OpenTransaction } from '../sql/open-transaction.ts'
import type { Isolation } from '../sql/port.ts'

/** What a store holds under one id. */
export interface KeyRecord {
  /** `unknown` is a record that is not finished and whose lease has run out. */
  state: 'running' | 'unknown' | 'finished'
  owner: string
  /** JSON text that means nothing to the store. */
  value: string
}

export interface Claim {
  /** A random token without spaces, new for each claim. */
  owner: string
  value: string
  leaseMs: number
  /** The owner of an `unknown` record that this claim may take the place of. */
  replacing?: string
  /** When the request stops waiting, by `performance.now()`. After that a store may skip the claim, and give `undefined`. */
  giveUpAt?: number
}

/**
 * Where idempotency keys are kept. Each method is atomic, and judges time by the store's own clock. A finished record
 * whose time is up counts as absent and must be removed in the end; an unfinished one never expires.
 * `storeConformance` from `stormless/testing` checks an implementation.
 */
export interface Store<Tx = unknown> {
  /**
   * Writes the claim if the id is free, and returns the record that is there afterwards: the claim won if the owner is
   * its own. `undefined` means that another claim holds the id but cannot be read yet.
   */
  claim(id: string, claim: Claim): Promise<KeyRecord | undefined>
  /** Ends `owner`'s lease `leaseMs` from now, even if it had run out. False if the record is finished or not theirs. */
  renew(id: string, owner: string, leaseMs: number): Promise<boolean>
  /** Replaces the value and keeps it for `ttlMs`. A repeat changes nothing. False if the record is not `owner`'s. */
  finish(id: string, owner: string, value: string, ttlMs: number): Promise<boolean>
  /** Removes `owner`'s record, unless it is finished. */
  release(id: string, owner: string): Promise<void>
  read(id: string): Promise<KeyRecord | undefined>
  /** The ids of all `unknown` records. */
  unknown(): Promise<string[]>
  /** Connects, prepares and checks the store, which otherwise happens on first use. */
  ready?(): Promise<void>
  /** Needed for `transaction: true`. */
  transactions?: KeyTransactions<Tx>
}

export interface KeyTransactions<Tx> {
  /** How many may be open at once. */
  limit: number
  begin(isolation: Isolation | undefined): Promise<KeyTransaction<Tx>>
}

/** One database transaction that holds both a claim and the handler's writes. */
export interface KeyTransaction<Tx> extends Pick<OpenTransaction, 'conflict' | 'rollback'> {
  client: Tx
  /** As the store's. From then on the database ends the transaction if it hears nothing for the length of the lease. */
  claim: Store['claim']
  keepAlive(): Promise<void>
  /** Finishes the record and commits. False if the transaction had ended, so that nothing was committed. */
  commit(id: string, owner: string, value: string, ttlMs: number): Promise<boolean>
}

/** A store that can be checked at start-up. */
export type ReadyStore<Tx = unknown> = Store<Tx> & Required<Pick<Store, 'ready'>>

/** The version of records and of table layouts. Every later release must go on reading version 1. */
export const FORMAT = 1

export function checkFormat(found: unknown, what: string): void {
  if (found === FORMAT) return
  throw new Error(`${what} has format ${found}, and this release of stormless reads format ${FORMAT}. Upgrade it.`)
}
