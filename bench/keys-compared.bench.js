// Keyed requests a second beside version 0.1.0 on PostgreSQL, and beside @node-idempotency/core on Redis.
//
// The service and the requests are those of idempotency.bench.js, and every key is new. The two sides of a row take
// turns, so that both meet the same machine, and each figure is the median of their turns. "20 ms away" is a relay that
// holds each message to PostgreSQL for that long. ONLY=Redis runs only the rows that match. CPU is the service's for a
// request, ours and then theirs.
//
// On Redis both sides sync every write, make two round trips, and record before they answer. The peer sends two SETs.
// We send two scripts, which time a lease by the server's clock and let only a key's owner finish it.
import { randomUUID } from 'node:crypto'
import { postgres, redis, startContender } from './support/keys-client.js'
import { median, printTable } from './support/measure.js'
import { releasedDist } from './support/released.js'

const TURNS = 5
const released = (name) => ['0.1.0', name, releasedDist()]
// Each load is the number of requests in flight, and the least ratio that it is to show.
const CASES = [
  ['PostgreSQL 20 ms away', postgres, 'postgres', released('postgres'), [[128, 5]], 20],
  [
    'PostgreSQL',
    postgres,
    'postgres',
    released('postgres'),
    [
      [64, 2],
      [1, 1],
    ],
  ],
  ['PostgreSQL, in a transaction', postgres, 'transaction', released('transaction'), [[64], [1, 1]]],
  [
    'Redis',
    redis,
    'redis',
    ['@node-idempotency/core', 'redis-peer'],
    [
      [64, 1],
      [1, 1],
    ],
  ],
]

async function takeTurn(side, inFlight) {
  const before = await side.tell('cpu')
  const { answered, rate } = await side.run(randomUUID, inFlight, 400)
  return { rate, cpu: ((await side.tell('cpu')) - before) / answered }
}

const rows = []
for (const [store, backend, name, [beside, otherName, dist], loads, delayMs] of CASES) {
  if (!backend.available || !new RegExp(process.env.ONLY ?? '').test(store)) continue
  const sides = [
    await startContender(name, backend, { delayMs }),
    await startContender(otherName, backend, { delayMs, dist }),
  ]
  for (const side of sides) await side.run(randomUUID, loads[0][0], 1500)
  for (const [inFlight, least] of loads) {
    const turns = [[], []]
    for (let turn = 0; turn < TURNS; turn++) {
      for (const [index, side] of sides.entries()) turns[index].push(await takeTurn(side, inFlight))
    }
    const medians = (name) => turns.map((each) => Math.round(median(each.map((turn) => turn[name]))))
    const [ours, theirs] = medians('rate')
    const [ratio, target] = [(ours / theirs).toFixed(2), least ? `≥ ${least}` : 'none']
    const cpu = medians('cpu').join(' / ')
    rows.push({ store, 'in flight': inFlight, stormless: ours, beside, theirs, ratio, target, 'CPU µs': cpu })
  }
  await Promise.all(sides.map((side) => side.stop()))
}
printTable('First requests a second', rows)
