import type { Rule } from '../base/check.ts'

const ISOLATION_LEVELS = ['read committed', 'repeatable read', 'serializable'] as const
export type Isolation = (typeof ISOLATION_LEVELS)[number]
export const ISOLATION: Rule = [
  `one of '${ISOLATION_LEVELS.join("', '")}'`,
  (value) => ISOLATION_LEVELS.includes(value as Isolation),
]

/** Runs one statement, with `$1`-style parameters, and gives its rows. Text is all that every library passes unchanged. */
export type Query = <Row>(text: string, values?: string[]) => Promise<Row[]>

export interface TransactionPlan {
  isolation: Isolation | undefined
  /** Hears of each statement that fails, even one whose error the work catches. */
  onFailure(error: unknown): void
  /** Gets the library's own transaction object, and a way for us to query in it. */
  work(client: object, query: Query): Promise<void>
}

/** All that we need of a PostgreSQL library. */
export interface Database {
  /** The most connections that it opens, if the library tells. */
  poolSize: number | undefined
  query: Query
  /** Commits when the work resolves, and rolls back when it rejects. From then on the client refuses statements. */
  transact(plan: TransactionPlan): Promise<unknown>
}

/** Tells `onFailure` if `statement` fails, and otherwise changes nothing. */
export const watched = <T>(statement: Promise<T>, onFailure: TransactionPlan['onFailure']): Promise<T> =>
  statement.catch((error) => {
    onFailure(error)
    throw error
  })
