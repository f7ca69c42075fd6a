export type { TransactionOf } from './sql/database.ts'
export type { Isolation } from './sql/port.ts'
export { type TransactionOptions, transaction } from './sql/transaction.ts'
