import { type Database, type Query, watched } from '../port.ts'

interface PrismaOperation {
  args: unknown
  query(args: unknown): Promise<unknown>
}

interface PrismaLike {
  _activeProvider: string
  $queryRawUnsafe(text: string, ...values: string[]): PromiseLike<unknown>
  $extends(extension: { query: { $allOperations(operation: PrismaOperation): Promise<unknown> } }): PrismaLike
  $transaction(work: (tx: PrismaLike) => Promise<void>, options: object): Promise<unknown>
}

const LEVELS = { 'read committed': 'ReadCommitted', 'repeatable read': 'RepeatableRead', serializable: 'Serializable' }

// Prisma's own limits, 2 s to begin and 5 s in all, would cut work that still has time.
const NO_LIMITS = { maxWait: 2 ** 31 - 1, timeout: 2 ** 31 - 1 }

// A transaction has no `$extends`.
export const isPrisma = (db: object): db is PrismaLike =>
  !!(db as Partial<PrismaLike>).$extends && (db as PrismaLike)._activeProvider === 'postgresql'

const queryOn =
  (prisma: PrismaLike): Query =>
  async <Row>(text: string, values: string[] = []) =>
    (await prisma.$queryRawUnsafe(text, ...values)) as Row[]

export function onPrisma(prisma: PrismaLike): Database {
  return {
    poolSize: undefined,
    query: queryOn(prisma),
    transact: ({ isolation, onFailure, work }) =>
      prisma
        .$extends({ query: { $allOperations: ({ args, query }) => watched(query(args), onFailure) } })
        .$transaction((tx) => work(tx, queryOn(tx)), { ...NO_LIMITS, isolationLevel: isolation && LEVELS[isolation] }),
  }
}
