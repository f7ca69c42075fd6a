// Moves money between accounts exactly once for each Idempotency-Key, whatever crashes and however often it is sent.
import { and, eq, gte, sql } from 'drizzle-orm'
import { drizzle } from 'drizzle-orm/node-postgres'
import { integer, pgTable, serial, text } from 'drizzle-orm/pg-core'
import express from 'express'
import pg from 'pg'
import { guard, idempotency } from 'stormless/node'
import { postgresStore } from 'stormless/stores'

const accounts = pgTable('accounts', { name: text().primaryKey(), cents: integer().notNull() })
const payments = pgTable('payments', { id: serial().primaryKey(), payer: text(), payee: text(), cents: integer() })

const db = drizzle(new pg.Pool({ connectionString: process.env.DATABASE_URL }).on('error', console.error))
// A stand-in for migrations.
await db.execute(sql`
  CREATE TABLE IF NOT EXISTS accounts (name text PRIMARY KEY, cents integer NOT NULL);
  CREATE TABLE IF NOT EXISTS payments (id serial PRIMARY KEY, payer text, payee text, cents integer);
  INSERT INTO accounts VALUES ('buyer', 100000), ('shop', 0) ON CONFLICT DO NOTHING`)

// A stand-in for real authentication: the token is the account's name.
function authenticate(req, res, next) {
  req.account = /^Bearer (\w+)$/.exec(req.headers.authorization ?? '')?.[1]
  if (req.account) next()
  else res.sendStatus(401)
}

/** False if there is no such account, or it would be overdrawn. */
async function addTo(tx, name, cents) {
  const after = sql`${accounts.cents} + ${cents}`
  const { rowCount } = await tx
    .update(accounts)
    .set({ cents: after })
    .where(and(eq(accounts.name, name), gte(after, 0)))
  return rowCount > 0
}

async function pay(req, res) {
  const { payee, cents } = req.body ?? {}
  if (!Number.isInteger(cents) || cents <= 0 || cents > 1e9) return res.status(400).json({ error: 'bad amount' })
  if (typeof payee !== 'string') return res.status(400).json({ error: 'bad payee' })

  // Drizzle's own transaction. Any answer of 400 or above rolls all of this back.
  const tx = req.idempotency.transaction
  if (!(await addTo(tx, req.account, -cents))) return res.status(402).json({ error: 'not enough money' })
  if (!(await addTo(tx, payee, cents))) return res.status(404).json({ error: 'no such payee' })
  const [payment] = await tx.insert(payments).values({ payer: req.account, payee, cents }).returning()
  res.status(201).json(payment)
}

async function balance(req, res) {
  const [account] = await db.select().from(accounts).where(eq(accounts.name, req.account))
  res.json(account)
}

const keys = idempotency({ store: postgresStore(db), scope: (req) => req.account, transaction: true })

const server = express()
  .use(guard(), authenticate, express.json())
  .post('/payments', keys, pay)
  .get('/balance', balance)
  .listen(process.env.PORT ?? 3000, '127.0.0.1', (error) => {
    if (error) throw error
    console.log(`Payments at http://127.0.0.1:${server.address().port}`)
  })
