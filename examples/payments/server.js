// Moves money between accounts exactly once for each Idempotency-Key, whatever crashes and however often it is sent.
import express from 'express'
import pg from 'pg'
import { guard, idempotency } from 'stormless/node'
import { postgresStore } from 'stormless/stores'

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL }).on('error', console.error)
await pool.query(`
  CREATE TABLE IF NOT EXISTS accounts (name text PRIMARY KEY, cents integer NOT NULL);
  CREATE TABLE IF NOT EXISTS payments (id serial PRIMARY KEY, payer text, payee text, cents integer);
  INSERT INTO accounts VALUES ('buyer', 100000), ('shop', 0) ON CONFLICT DO NOTHING`)

// A stand-in for real authentication: the token is the account's name.
function authenticate(req, res, next) {
  req.account = /^Bearer (\w+)$/.exec(req.headers.authorization ?? '')?.[1]
  if (req.account) next()
  else res.sendStatus(401)
}

async function pay(req, res) {
  const { payee, cents } = req.body ?? {}
  if (!Number.isInteger(cents) || cents <= 0 || cents > 1e9) return res.status(400).json({ error: 'bad amount' })

  // Any answer of 400 or above rolls all of this back.
  const db = req.idempotency.transaction
  const debit = 'UPDATE accounts SET cents = cents - $2 WHERE name = $1 AND cents >= $2'
  if (!(await db.query(debit, [req.account, cents])).rowCount)
    return res.status(402).json({ error: 'not enough money' })
  const credit = 'UPDATE accounts SET cents = cents + $2 WHERE name = $1'
  if (!(await db.query(credit, [payee, cents])).rowCount) return res.status(404).json({ error: 'no such payee' })
  const record = 'INSERT INTO payments (payer, payee, cents) VALUES ($1, $2, $3) RETURNING *'
  res.status(201).json((await db.query(record, [req.account, payee, cents])).rows[0])
}

async function balance(req, res) {
  res.json((await pool.query('SELECT * FROM accounts WHERE name = $1', [req.account])).rows[0])
}

const keys = idempotency({ store: postgresStore(pool), scope: (req) => req.account, transaction: true })

const server = express()
  .use(guard(), authenticate, express.json())
  .post('/payments', keys, pay)
  .get('/balance', balance)
  .listen(process.env.PORT ?? 3000, '127.0.0.1', (error) => {
    if (error) throw error
    console.log(`Payments at http://127.0.0.1:${server.address().port}`)
  })
