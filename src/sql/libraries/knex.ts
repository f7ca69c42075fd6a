import type { Database, Query } from '../port.ts'

interface KnexLike {
  client: { dialect: string; pool?: { max: number } }
  isTransaction?: boolean
  raw(text: string, values: unknown[]): PromiseLike<{ rows: unknown[] }>
  transaction(work: (tx: KnexTransaction) => Promise<void>, options: object): Promise<unknown>
}

interface KnexTransaction extends KnexLike {
  isCompleted(): boolean
  on(event: 'query-error', listener: (error: unknown) => void): unknown
}

export const isKnex = (db: object): db is KnexLike =>
  'raw' in db && (db as KnexLike).client?.dialect === 'postgresql' && !(db as KnexLike).isTransaction

const queryOn =
  (knex: KnexLike): Query =>
  async <Row>(text: string, values: string[] = []) => {
    const inOrder: unknown[] = []
    const marked = text.replace(/\$(\d+)/g, (_, number) => {
      inOrder.push(values[number - 1])
      return '?'
    })
    return (await knex.raw(marked, inOrder)).rows as Row[]
  }

export function onKnex(knex: KnexLike): Database {
  return {
    poolSize: knex.client.pool?.max,
    query: queryOn(knex),
    transact: ({ isolation, onFailure, work }) =>
      knex.transaction(
        async (tx) => {
          // Knex calls this even when BEGIN has failed, and reports that failure itself.
          if (tx.isCompleted()) return
          tx.on('query-error', onFailure)
          await work(tx, queryOn(tx))
        },
        { isolationLevel: isolation, doNotRejectOnRollback: false },
      ),
  }
}
