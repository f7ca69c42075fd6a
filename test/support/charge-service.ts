// A service in a process of its own, for tests that kill it. Each charge adds its key to a ledger: a file, or in
// transaction mode the table `charges`, through `library`. The response carries an id that is new
// for each execution.
import { randomUUID } from 'node:crypto'
import { appendFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { idempotency } from '../../src/frameworks/node/idempotency.ts'
import { seededRandom } from '../../src/lab/random.ts'
import { openStore } from '../../src/stores/open.ts'
import { postgresStore } from '../../src/stores/postgres.ts'

const { port, store: url, ledger, library, dropRate = 0, seed = 1, ...options } = JSON.parse(process.argv[2])
const random = seededRandom(seed)
const orm = library && (await (await import('./sql-libraries.ts')).sqlLibraries[library](url))
const run = orm ? orm.run : (tx, statement) => tx.query(statement)

const keys = url
  ? idempotency({
      store: orm ? postgresStore(orm.db) : (await openStore(url)).store,
      scope: 'single-tenant',
      onError() {},
      ...options,
    })
  : (_req, _res, next) => next()

async function charge(req, res) {
  const [key, id] = [req.headers['idempotency-key'], randomUUID()]
  await sleep(random() * 20)
  if (options.transaction) await run(req.idempotency.transaction, `INSERT INTO charges VALUES ('${key}', '${id}')`)
  else appendFileSync(ledger, `${key} ${id}\n`)
  if (req.headers['x-crash']) process.kill(process.pid, 'SIGKILL')
  await sleep(random() * 20)
  res.writeHead(201).end(id)
}

createServer((req, res) => {
  // Beneath the middleware, so the response is lost after it has been recorded.
  if (random() < dropRate) res.end = () => res.destroy()
  keys(req, res, () => charge(req, res))
}).listen(port, '127.0.0.1', () => console.log('listening'))
