// 5,000 records to an API that allows 250 in each second of its clock, and answers 429 past that. The ideal is 20 s.
// Each contender has a process and an API of its own. They run in turn, since a pace that is held up is not made up for.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { createFetch } from 'stormless'
import { inProcess, printTable, reply } from './support/measure.js'

const RECORDS = 5000
const PER_SECOND = 250
const TARGET = { seconds: (1.1 * RECORDS) / PER_SECOND, refusals: 10 }
const BATCH = { idempotencyKey: true, concurrency: 50, wait: true }

const CASES = {
  'told the rate': { options: { rate: { perSecond: PER_SECOND } }, headers: () => ({}) },
  'reading RateLimit': { headers: (remaining) => ({ ratelimit: `"all";r=${remaining};t=1` }) },
  'reading X-RateLimit-*': {
    headers: (remaining, resetAt) => ({ 'x-ratelimit-remaining': remaining, 'x-ratelimit-reset': resetAt }),
  },
  'neither (no target)': { headers: () => ({}), isControl: true },
}

async function run({ options, headers, isControl }) {
  let second = 0
  let used = 0
  let refusals = 0
  const api = createServer((request, response) => {
    const now = Math.floor(Date.now() / 1000)
    used = now === second ? used + 1 : 1
    second = now
    if (used > PER_SECOND) refusals++
    const said = headers(Math.max(0, PER_SECOND - used), second + 1)
    response.writeHead(used > PER_SECOND ? 429 : 201, said)
    request.resume().on('end', () => response.end())
  })
  await once(api.listen(0, '127.0.0.1'), 'listening')
  const fetch = createFetch({ ...BATCH, ...options })
  const url = `http://127.0.0.1:${api.address().port}`

  const startedAt = performance.now()
  const statuses = await Promise.all(
    Array.from({ length: RECORDS }, async (_, record) => {
      const response = await fetch(url, { method: 'POST', body: JSON.stringify({ record }) })
      await response.arrayBuffer()
      return response.status
    }),
  )
  const seconds = (performance.now() - startedAt) / 1000
  api.close()
  const stored = statuses.filter((status) => status === 201).length
  const isMet = stored === RECORDS && seconds <= TARGET.seconds && refusals < TARGET.refusals
  return { stored, seconds: seconds.toFixed(1), '429s': refusals, target: isControl ? '' : isMet ? 'met' : 'MISSED' }
}

if (process.send) reply(await run(CASES[process.argv[2]]))
else {
  const rows = []
  for (const name of Object.keys(CASES)) rows.push({ '': name, ...(await inProcess(import.meta.filename, name)) })
  const target = `at most ${TARGET.seconds.toFixed(0)} s, and under ${TARGET.refusals} answers of 429`
  printTable(`${RECORDS} records. Target: ${target}`, rows)
}
