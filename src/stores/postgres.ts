import { COUNT, checkOptions, TEXT } from '../base/check.ts'
import { TIMER_MS } from '../idempotency/options.ts'
import { type Claim, checkFormat, type KeyRecord, type KeyTransaction, type ReadyStore } from '../idempotency/store.ts'
import { databaseOf, type SqlLibrary, type TransactionOf } from '../sql/database.ts'
import { isConflict, sqlState } from '../sql/errors.ts'
import { begin, type OpenTransaction } from '../sql/open-transaction.ts'
import type { Query } from '../sql/port.ts'
import { batched } from './batch.ts'
import { type Statements, statements } from './postgres-sql.ts'
import { type SweepOptions, sweeper, tableName, untilDone } from './upkeep.ts'

export interface PostgresStoreOptions extends SweepOptions {
  /** Default `stormless_keys`, in the connection's current schema. Made on first use. */
  table?: string
  /** The size of the pool under Kysely or Prisma, which do not tell it. Default 10, as pg's. */
  poolSize?: number
}

const UNDEFINED_TABLE = '42P01'
// Each claim takes a lock, and by default PostgreSQL sets aside room for 64 in a transaction.
const BATCHES = { inFlight: 2, items: 64 }
const CONFLICT_TRIES = 3

/**
 * Keeps keys in PostgreSQL 11 or later, through a pg.Pool, Knex, Kysely, Drizzle or Prisma. The only store that offers
 * `transaction: true`.
 *
 * @example
 * const store = postgresStore(new pg.Pool({ connectionString }))
 */
export function postgresStore<Db extends SqlLibrary>(
  db: Db,
  options: PostgresStoreOptions = {},
): ReadyStore<TransactionOf<Db>> {
  const database = databaseOf('postgresStore', db)
  checkOptions(options, { table: TEXT, sweepMs: TIMER_MS, poolSize: COUNT })
  const { poolSize = database.poolSize ?? 10 } = options
  const table = tableName(options.table)
  const sql = statements(table)

  // Reading comes first, so a role that may not create tables can use ones made for it.
  const prepare = untilDone(async () => {
    const readFormat = () => database.query<{ version: number }>(sql.format)
    const [format] = await readFormat().catch((error) => {
      if (sqlState(error) !== UNDEFINED_TABLE) throw error
      return database.query(sql.create).then(readFormat)
    })
    checkFormat(format?.version, `The table ${table}`)
  })
  const keepSweeping = sweeper(async () => (await database.query(sql.sweep)).length, options.sweepMs)
  const ready = () => prepare().then(keepSweeping)

  // Two batches can deadlock, or conflict where SERIALIZABLE is the default. The loser has changed nothing.
  async function query<Row>(text: string, values?: string[]): Promise<Row[]> {
    await ready()
    for (let tries = 1; ; tries++) {
      try {
        return await database.query<Row>(text, values)
      } catch (error) {
        if (tries === CONFLICT_TRIES || !isConflict(error)) throw error
      }
    }
  }

  const claim = batched(BATCHES, (claims: IdAndClaim[]) => ready().then(() => claimAll(query, sql, claims)))
  const writer = (statement: (count: number) => string) =>
    batched(BATCHES, (writes: OwnersWrite[]) => writeAll(query, statement(writes.length), writes))
  const [renew, finish, release] = [writer(sql.renew), writer(sql.finish), writer(sql.release)]

  return {
    ready,
    claim: (id, each) => claim({ id, ...each }),
    renew: (id, owner, leaseMs) => renew({ id, owner, ms: `${leaseMs}` }),
    finish: (id, owner, value, ttlMs) => finish({ id, owner, value, ms: `${ttlMs}` }),
    release: (id, owner) => release({ id, owner }).then(() => {}),
    read: async (id) => (await query<KeyRecord>(sql.read, [id]))[0],
    unknown: async () => (await query<{ id: string }>(sql.unknown)).map((row) => row.id),
    transactions: {
      // If transactions took every connection, handlers that also query the pool would wait for each other for ever.
      limit: Math.max(1, poolSize - 1),
      begin: (isolation) => ready().then(async () => withKey(await begin(database, isolation), sql)),
    },
  }
}

type IdAndClaim = Claim & { id: string }

async function claimAll(query: Query, sql: Statements, claims: IdAndClaim[]): Promise<(KeyRecord | undefined)[]> {
  // A statement can write a row only once, so one claim stands for its duplicates.
  const byId = new Map<string, IdAndClaim>()
  const now = performance.now()
  for (const claim of claims) {
    const { id, replacing, giveUpAt = Infinity } = claim
    if (now < giveUpAt && (replacing || !byId.has(id))) byId.set(id, claim)
  }
  if (byId.size === 0) return []
  const sent = [...byId.values()]
  const replacing = Object.fromEntries(sent.filter((claim) => claim.replacing).map((each) => [each.id, each.replacing]))
  const values = sent.flatMap(({ id, owner, value, leaseMs }) => [id, owner, value, `${leaseMs}`])
  const rows = await query<KeyRecord & { id: string }>(sql.claim(sent.length), [...values, JSON.stringify(replacing)])
  const records = new Map(rows.map(({ id, state, owner, value }) => [id, { state, owner, value }]))
  return claims.map(({ id }) => records.get(id))
}

/** The parameters of one key's renewal, finish or release, in order. */
type OwnersWrite = { id: string; owner: string; value?: string; ms?: string }

/** For each write, whether its owner held the record. */
async function writeAll(query: Query, statement: string, writes: OwnersWrite[]): Promise<boolean[]> {
  const rows = await query<OwnersWrite>(statement, writes.flatMap(Object.values))
  const owners = new Map(rows.map(({ id, owner }) => [id, owner]))
  return writes.map(({ id, owner }) => owners.get(id) === owner)
}

function withKey<Tx>(open: OpenTransaction, sql: Statements): KeyTransaction<Tx> {
  let claimedIn = ''
  return {
    client: open.client as Tx,
    get conflict() {
      return open.conflict
    },
    rollback: open.rollback,
    keepAlive: () => open.query('SELECT 1').then(() => {}),
    async claim(id, { owner, value, leaseMs, replacing = '' }) {
      const values = [id, owner, value, `${leaseMs}`, replacing]
      const [row] = await open.query<KeyRecord & { xid: string }>(sql.claimInTransaction, values).catch((error) => {
        // Above READ COMMITTED: a duplicate has committed since this transaction took its snapshot.
        if (isConflict(error)) return []
        throw error
      })
      claimedIn = row?.xid ?? ''
      return row
    },
    async commit(id, owner, value, ttlMs) {
      try {
        const finished = await open.query(sql.finishInTransaction, [id, owner, value, `${ttlMs}`, claimedIn])
        if (finished.length > 0) await open.commit()
        return finished.length > 0
      } finally {
        await open.rollback()
      }
    },
  }
}
