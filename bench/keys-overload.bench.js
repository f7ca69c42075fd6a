// What a key store carries when it is asked for twice as much, and how soon it is normal after a pause.
//
// The service is that of idempotency.bench.js, with the default `storeTimeoutMs`. PostgreSQL is put far enough away that
// it, and not this machine's cores, sets the capacity, which is measured first. Then requests arrive at a fixed rate,
// whatever becomes of them: at twice the capacity for 6 s, of which the last 4 count; and at half of it while the relay
// passes nothing for 8 s. ONLY=transaction runs only the rows that match.
import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { postgres, startContender } from './support/keys-client.js'
import { printTable } from './support/measure.js'

const CASES = [
  ['PostgreSQL 100 ms away', 'postgres', 100, 512],
  ['PostgreSQL 20 ms away, in a transaction', 'transaction', 20, 18],
]

/** When each request was sent and answered, and whether it succeeded. */
async function arrive(contender, perSecond, ms) {
  const startedAt = performance.now()
  const requests = []
  for (let now = startedAt; now < startedAt + ms; now = await sleep(2).then(() => performance.now())) {
    const sentAt = now
    while (requests.length < ((now - startedAt) * perSecond) / 1000) {
      requests.push(
        contender.post(randomUUID()).then((status) => ({ sentAt, answeredAt: performance.now(), ok: status === 201 })),
      )
    }
  }
  return Promise.all(requests)
}

const successesPerSecond = (requests, from, ms) =>
  Math.round(
    (requests.filter(({ ok, answeredAt }) => ok && answeredAt >= from && answeredAt < from + ms).length * 1000) / ms,
  )

const rows = []
for (const [store, name, delayMs, inFlight] of CASES) {
  if (!postgres.available || !new RegExp(process.env.ONLY ?? '').test(store)) continue
  const contender = await startContender(name, postgres, { delayMs, options: { storeTimeoutMs: 1000 } })
  for (const load of [1, inFlight / 4]) await contender.run(randomUUID, load, 500)
  const capacity = Math.round((await contender.run(randomUUID, inFlight, 5000)).rate)

  const overloadedAt = performance.now()
  const carried = successesPerSecond(await arrive(contender, 2 * capacity, 6000), overloadedAt + 2000, 4000)

  const arriving = arrive(contender, capacity / 2, 12_000)
  await sleep(1000)
  await contender.relay.pause(8000)
  const backAt = performance.now()
  const requests = await arriving
  const lastRefusedAt = Math.max(backAt, ...requests.filter(({ ok }) => !ok).map(({ answeredAt }) => answeredAt))
  rows.push({
    store,
    'capacity a second': capacity,
    'succeed at 2× (target ≥ 90%)': `${carried} (${Math.round((100 * carried) / capacity)}%)`,
    'last refusal after a pause (target ≤ 1,000 ms)': `${Math.round(lastRefusedAt - backAt)} ms`,
  })
  await contender.stop()
}
printTable('A key store under overload', rows)
