// Each library as its users would open it, with the same few operations in its own words.
import { PrismaPg } from '@prisma/adapter-pg'
import { sql as drizzleSql } from 'drizzle-orm'
import { drizzle } from 'drizzle-orm/node-postgres'
import { pgTable, text } from 'drizzle-orm/pg-core'
import { drizzle as drizzleOnPostgresJs } from 'drizzle-orm/postgres-js'
import Knex from 'knex'
import * as kysely from 'kysely'
import pg from 'pg'
import postgresJs from 'postgres'

const ignore = () => {}
const poolAt = (url) => new pg.Pool({ connectionString: url }).on('error', ignore)
const charges = pgTable('charges', { name: text() })

const onDrizzle = (db) => ({
  db,
  close: () => db.$client.end(),
  run: async (tx, statement) => {
    const result = await tx.execute(drizzleSql.raw(statement))
    return result.rows ?? result
  },
  charge: (tx, name) => tx.insert(charges).values({ name }),
  nested: (tx, work) => tx.transaction(work),
})

function onKysely({ CamelCasePlugin, Kysely, ParseJSONResultsPlugin, PostgresDialect, sql }, url) {
  const pool = poolAt(url).on('connect', (client) => client.on('error', ignore))
  const plugins = [new CamelCasePlugin(), new ParseJSONResultsPlugin()]
  const db = new Kysely({ dialect: new PostgresDialect({ pool }), plugins })
  return {
    db,
    close: () => db.destroy(),
    run: async (tx, statement) => (await sql.raw(statement).execute(tx)).rows,
    charge: (tx, name) => tx.insertInto('charges').values({ name }).execute(),
    nested: (tx, work) => tx.transaction().execute(work),
  }
}

/** `run` gives a statement's rows, `charge` adds a row to the table `charges`, and `nested` opens an inner transaction. */
export const sqlLibraries = {
  pg(url) {
    const db = poolAt(url)
    return {
      db,
      close: () => db.end(),
      run: async (tx, statement) => (await tx.query(statement)).rows,
      charge: (tx, name) => tx.query('INSERT INTO charges VALUES ($1)', [name]),
      // As a library that is built on the client does it.
      nested: (tx, work) => drizzle(tx).transaction(() => work(tx)),
    }
  },
  Knex(url) {
    const db = Knex({ client: 'pg', connection: url, pool: { min: 0 }, log: { warn: ignore, error: ignore } })
    return {
      db,
      close: () => db.destroy(),
      run: async (tx, statement) => (await tx.raw(statement)).rows,
      charge: (tx, name) => tx('charges').insert({ name }),
      nested: (tx, work) => tx.transaction(work),
    }
  },
  Kysely: (url) => onKysely(kysely, url),
  // It goes on sending a transaction's statements after the end. Only CI has the time for it.
  ...(process.env.CI && { 'Kysely 0.27': async (url) => onKysely(await import('kysely27'), url) }),
  Drizzle: (url) => onDrizzle(drizzle(poolAt(url))),
  'Drizzle on postgres.js': (url) => onDrizzle(drizzleOnPostgresJs(postgresJs(url, { onnotice: ignore }))),
  async Prisma(url) {
    await import('../fixtures/prisma/generate.js')
    const { PrismaClient } = await import('../fixtures/prisma/generated/client.ts')
    const db = new PrismaClient({ adapter: new PrismaPg({ connectionString: url }) })
    return {
      db,
      close: () => db.$disconnect(),
      run: (tx, statement) => tx.$queryRawUnsafe(statement),
      charge: (tx, name) => tx.charges.create({ data: { name } }),
      nested: (tx, work) => tx.$transaction(work),
    }
  },
}
